-- inspect.lua reads one lock and changes nothing.
--
--   KEYS: lock, queue, holders
--
-- The reply is the lock's PTTL, the number of live waiters, and the lock's value
-- ("" if it is no string). For a shared lock there follow, for each live holder,
-- the value that would name it and its milliseconds left.

local call = redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local value = call('MGET', KEYS[1])[1] or ''
local reply = { call('PTTL', KEYS[1]), call('ZCOUNT', KEYS[2], '-inf', -now), value }

local head = string.match(value, '^taglock:1 [rp]%S+ ')
if head then
  local holders = call('ZRANGEBYSCORE', KEYS[3], now, '+inf', 'WITHSCORES')
  for i = 1, #holders, 2 do
    reply[#reply + 1] = head .. holders[i] .. ' ' .. -call('ZSCORE', KEYS[3], '~' .. holders[i])
    reply[#reply + 1] = holders[i + 1] - now
  end
end
return reply
