"""Runs the phases and prints what each one showed. The exit status is 1 if a promise is broken."""

import asyncio
import signal
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import click
import uvloop

from benchmarks.chaos import costs, verdict
from benchmarks.chaos.layout import NGINX
from benchmarks.chaos.run import FAILOVERS, FAULTS, Run
from tests.support.redis import redis_program


def report(title, run, seen):
    """Gives the names of the promises that were broken."""
    outcomes, broken = seen.tally.outcomes, []
    facts = {
        "faults": ", ".join(f"{name} {times}" for name, times in sorted(run.faults.items())),
        "calls": f"{outcomes.total():,} from {len(run.names)} users in {run.seconds:.0f} s",
        "answers": ", ".join(f"{word} {times:,}" for word, times in outcomes.most_common()),
        "in the ledgers": f"{len(seen.ledger):,} calls, of which {len(seen.writes):,} writes",
        "longest time without any result": f"{seen.tally.longest_silence:.1f} s",
        "refreshes": f"{run.provider.refreshes:,}",
        "refreshes cut by a kill": len(verdict.refreshes_cut_by_a_kill(seen)),
    }
    for name, check in verdict.CHECKS.items():
        breaches = check(seen)
        facts[name] = f"{len(breaches)} {' '.join(breaches[:3])}"
        broken += [f"{title}: {name}"] * bool(breaches)
    print(
        f"\n{title}", *(f"  {name:38}{fact}" for name, fact in facts.items()), sep="\n", flush=True
    )
    return broken


async def chaos(run, calls, failovers, limit):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    async with AsyncExitStack() as stack, asyncio.timeout(limit):
        await run.start(stack)
        watching = asyncio.create_task(run.watch_memory())
        seen = await run.phase("faults", FAULTS, calls, measure=5 * run.pause)
        watching.cancel()
        broken = report("Faults", run, seen)
        early, late = (size / 2**20 for size in verdict.memory_levels(run.memory))
        print(f"  {'memory of the replica that lived':38}{early:.1f} MiB, later {late:.1f} MiB")
        broken += ["Faults: memory grew"] * (not verdict.is_level(run.memory))
        for title, figures in [
            ("processor time of a call, in µs", run.processor_time),
            ("bytes in Redis", await costs.stored_bytes(run)),
        ]:
            print(f"  {title:38}" + ", ".join(f"{name} {n:,.0f}" for name, n in figures.items()))
        untried = {"rate_limited", "budget_spent"} - seen.tally.outcomes.keys()
        broken += ["Faults: the load was too light to meet the limits"] * bool(untried)

        for failover in failovers:
            seen = await run.phase(failover.__name__, [failover])
            broken += report("Failover", run, seen)

        had, left = await run.leftovers()
        print(f"\nProcesses left over: {len(left)} of the {len(had)} seen under the replicas")
        for process in left:
            process.kill()
        return broken + ["processes left over"] * bool(left)


@click.command(context_settings={"show_default": True})
@click.option("--calls", default=100_000, help="Faults go on until so many calls have a result.")
@click.option("--users", default=200, type=click.IntRange(1))
@click.option("--seed", default=1, help="Fixes the order of faults and each user's choices.")
@click.option("--pause", default=3.0, help="Seconds between faults, on average.")
@click.option("--failovers", default=2, type=click.IntRange(0, 2), help="How many kinds to try.")
@click.option("--limit", default=1200, help="Seconds after which the run gives up.")
@click.option("--keep", type=click.Path(path_type=Path), help="A new folder for logs and ledgers.")
def main(calls, users, seed, pause, failovers, limit, keep):
    """Break a deployment under load, and judge it by the servers' own ledgers."""
    if not (NGINX and redis_program()):
        raise click.ClickException("Install nginx and redis-server first.")
    if keep:
        keep.mkdir(parents=True)
    with tempfile.TemporaryDirectory(prefix="toolbooth-chaos-") as scratch:
        run = Run((keep or Path(scratch)).absolute(), users, seed, pause)
        broken = uvloop.run(chaos(run, calls, FAILOVERS[:failovers], limit))
    print("BROKEN: " + "; ".join(broken) if broken else "All held.")
    sys.exit(bool(broken))


main()
