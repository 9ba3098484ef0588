"""Reaching tools: the Fleet of Servers, each with its status and its Lists.

A request goes from `server`, through its `gate`, to `remote`, which picks one of the `links`, or
to `local`, which hands it to one of the `hosted` servers. `exchange` has the words that all share.
"""
