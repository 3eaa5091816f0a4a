-- Grants a sidecar permits to query the origin. KEYS[1] holds what each sidecar has running, and
-- KEYS[2] the times of the latest grants.
-- ARGV: the sidecar; how many it has running and wants; concurrency; rate; its entry's life in ms.
local me, running, wanted = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local concurrency, rate = tonumber(ARGV[4]), tonumber(ARGV[5])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local granted, since = wanted, now
if concurrency > 0 then
  redis.call('HSETNX', KEYS[1], 'born', now)
  local mine = redis.call('HGET', KEYS[1], me)
  since = mine and tonumber(string.match(mine, ' (%d+) ')) or 0
  if since == 0 then since = now end
  local free, fields = concurrency - running, redis.call('HGETALL', KEYS[1])
  for place = 1, #fields, 2 do
    local name, value = fields[place], fields[place + 1]
    if name == 'born' then
      -- After a flush, the others need a moment to say again what they have running.
      if math.abs(now - value) < 200 then free = 0 end
    elseif name ~= me then
      local theirs, waiting, ends = string.match(value, '(%d+) (%d+) (%d+)')
      if tonumber(ends) < now then
        redis.call('HDEL', KEYS[1], name)
      elseif theirs == '0' and waiting ~= '0' and (running > 0 or tonumber(waiting) < since) then
        free = free - 1 -- kept for one that has none, so that nobody starves
      else
        free = free - theirs
      end
    end
  end
  granted = math.max(math.min(granted, free), 0)
end
if rate > 0 then
  for count = 0, granted - 1 do
    local oldest = redis.call('LINDEX', KEYS[2], rate - 1)
    if oldest and math.abs(now - oldest) <= 1000 then granted = count break end
    redis.call('LPUSH', KEYS[2], now)
  end
  redis.call('LTRIM', KEYS[2], 0, rate - 1)
  redis.call('PEXPIRE', KEYS[2], 2000)
end
if concurrency > 0 then
  if granted > 0 or wanted == 0 then since = 0 end
  redis.call('HSET', KEYS[1], me, string.format('%d %d %d', running + granted, since, now + ARGV[6]))
  redis.call('PEXPIRE', KEYS[1], 86400000)
end
return granted
