"""Forebay, a caching sidecar proxy for Redis.

One word per concept:

client      the application's connection
upstream    Redis or Valkey; a node is one of its servers, and a link a connection to one
origin      the database behind the cache
rule        the settings for a key prefix that holds recomputable data
fence       a round trip that proves no invalidation is still on its way
lease       the right to rebuild one key
grace copy  a value kept past its expiry
companion   Forebay's own key in Redis that holds a key's lease and grace copy
"""

from forebay.native import ignore_stale_modules

__version__ = "0.1.0"

ignore_stale_modules()
