"""Seeded sequences of commands whose replies are the same on any two servers of one version."""

import re

_ANYWHERE = """
SET K V | SET K V NX | SET K V XX GET | SET K V EX 9000 | SET K V BAD | SETEX K 9000 V | SETNX K V
GET K | GET K | GETDEL K | GETSET K V | GETEX K PERSIST | APPEND K V | STRLEN K | GETRANGE K N N
INCR K | INCRBY K N | INCRBYFLOAT K 0.5 | SETBIT K 7 1 | BITCOUNT K | TYPE K | PERSIST K
EXPIRE K 9000 | EXPIRE K 0 | RENAME K K | COPY K K REPLACE | MSETNX K V K V | OBJECT ENCODING K
LPUSH K V V | RPOP K | LRANGE K 0 -1 | LMOVE K K LEFT RIGHT | LMPOP 2 K K LEFT | SORT K ALPHA
HSET K N N | HGET K N | HMGET K N N | HGETALL K | HDEL K N | HINCRBY K N 1
SADD K N N | SMEMBERS K | SINTERSTORE K K K | SISMEMBER K N
ZADD K N V | ZSCORE K V | ZRANGE K 0 -1 WITHSCORES | ZPOPMIN K | ZUNIONSTORE K 2 K K
XADD K 1-* f V | XRANGE K - + | XREAD STREAMS K 0 | PFADD K V | PFCOUNT K
BLPOP K 0.001 | BZPOPMIN K 0.001 | XREAD BLOCK 1 STREAMS K 0 | BLPOP K never
EVAL return{1,{2,{}},false,redis.status_reply('OK')} 0 | EVAL return(redis.call('GET',KEYS[1])) 1 K
EVAL redis.setresp(3);return{map={a={double=1.5}}} 0 | EVALSHA ffff 0
PING | PING V | ECHO V | NOSUCH V | GET | GET K K | MSET K | CLIENT NOSUCH
CLIENT SETNAME V | CLIENT GETNAME | MULTI | MULTI | EXEC | EXEC | EXEC | DISCARD | WATCH K | UNWATCH
SET H V | DEL H | APPEND H V | HSET M N N | HDEL M N
"""
_ACROSS_SLOTS = "MGET A H A A | MSET A V A V H V | DEL A A | UNLINK A A | EXISTS A A A | DBSIZE"
_ON_ONE_SERVER = """
SELECT N | SELECT V | SWAPDB 0 1 | MOVE K 1 | FLUSHDB | DBSIZE | MGET A H A | MSET A V H V
AUTH V | HELLO 4 | HELLO 3 NOSUCH | CLUSTER INFO | PUBLISH C V | PUBSUB NUMSUB C | ASKING
EXEC now | CLIENT GETREDIR | CLIENT TRACKINGINFO | CLIENT CACHING YES | WAIT 0 0
"""
# Each runs outside any transaction, and leaves the connection as it found it.
_EPISODES = """
SUBSCRIBE C C ; PING V ; GET K ; NOSUCH ; PSUBSCRIBE c* ; UNSUBSCRIBE c1 c2 ; PUNSUBSCRIBE
SSUBSCRIBE C ; SUNSUBSCRIBE ; SUNSUBSCRIBE ; UNSUBSCRIBE ; PUNSUBSCRIBE c*
CLIENT REPLY SKIP ; GET H ; GET H ; CLIENT REPLY OFF ; INCR K ; GET H ; CLIENT REPLY ON
"""
_EPISODES_ON_ONE_SERVER = """
CLIENT TRACKING ON ; GET {t}hot1 ; SET {t}hot1 V ; PING ; CLIENT TRACKING OFF
CLIENT NO-EVICT ON ; GET H ; SELECT N ; CLIENT NO-EVICT OFF
SUBSCRIBE c1 ; PUBLISH c1 V ; PING ; UNSUBSCRIBE
"""
CATCH_UP = ["ECHO", "caught up"]  # the client reads up to here, so that nothing is in flight
HOT_KEYS = ["{t}hot1", "{t}hot2", "{t}hot3"]
_WORDS = {
    "K": ["{t}1", "{t}2", "{t}3", "{t}4", "{t}\r\n", "{t}hot1"],
    "H": HOT_KEYS,
    "M": ["{t}map"],
    "A": ["", "a", "b", "c", "{t}1"],
    "V": ["", "1", "-7", "text", "two words", "\r\n$1\r\n", "x" * 40],
    "N": ["0", "1", "2", "-1"],
    "C": ["c1", "c2"],
}
_HOT_READS = ["GET H", "GET H", "GET H", "MGET H H", "HGET M N", "HMGET M N N", "HGETALL M"]


def generate(dice, length, clustered):
    """Yields batches of commands. A client pauses between two batches."""
    plain = re.split(r"[|\n]", (_ANYWHERE + ("" if clustered else _ON_ONE_SERVER)).strip())
    episodes = (_EPISODES + ("" if clustered else _EPISODES_ON_ONE_SERVER)).split("\n")
    plain = [template for template in plain if template.strip()]
    episodes = [episode.split(";") for episode in episodes if episode]
    if clustered:
        episodes.append(_ACROSS_SLOTS.split("|"))
    for _ in range(length):
        luck = dice.random()
        if luck < 0.2:
            yield [["DISCARD"], ["UNWATCH"], *([] if clustered else [["SELECT", "0"]]), CATCH_UP]
            templates = [f"GET {dice.choice(HOT_KEYS)}"] * 16
        elif luck < 0.4:
            templates = dice.choices(_HOT_READS, k=dice.choice([1, 4, 20]))
        elif luck < 0.5:
            templates = ["DISCARD", *dice.choice(episodes)]
        else:
            templates = dice.choices(plain, k=dice.choice([1, 1, 3, 12]))
        yield [
            [dice.choice(_WORDS.get(word, [word])) for word in template.split()]
            for template in templates
        ]
