-- A script that knows no heirs, as an older process in a rolling deploy runs it. Never edit it.

-- batch.lua carries out a batch of operations, in three groups:
--
--   R plain releases   KEYS: lock, and later queue   ARGV: head
--   A plain acquires   KEYS: lock, and later queue   ARGV: value, ttl, place
--   any others         KEYS: lock, queue, extra      ARGV: verb, value, ttl, place
--
-- ARGV starts with R and A. KEYS starts with the R + A locks, which all differ,
-- and then their queues. Plain means exclusive. "value" is what the lock stores
-- and "head" its start, up to the token; docs/redis.md has the format. "extra" is
-- the set of shared holders or the fence counter. A side key that an operation
-- must do without is given as the lock's own key.
--
-- The reply is 1 if every operation was plain and succeeded. Otherwise it has an
-- entry for each: 1 for yes, 0 for no, a fence, the text of an error, or for a
-- refusal -(1000 * waiters ahead + ms until a change that nobody will announce).

local KEYS, ARGV, call = KEYS, ARGV, redis.call
local releases = ARGV[1] + 0
local plain = releases + ARGV[2]
local others = (#KEYS - 2 * plain) / 3
local todo -- plain operations that need the general code

if plain > 0 then
  local queues = call('EXISTS', unpack(KEYS, plain + 1, 2 * plain))
  if queues > 0 then
    todo = {}
    for i = 1, plain do
      if queues == plain or call('EXISTS', KEYS[plain + i]) == 1 then todo[i] = true end
    end
  end

  if releases > 0 then
    -- MGET, unlike GET, does not fail on a key of another type.
    local found, n = call('MGET', unpack(KEYS, 1, releases)), 0
    for i = 1, releases do
      local value, head = found[i], ARGV[2 + i]
      if value and not (todo and todo[i]) and string.find(value, head, 1, true) == 1 then
        n = n + 1
        found[n] = KEYS[i]
      else
        todo = todo or {}
        todo[i] = true
      end
    end
    if n > 0 then call('DEL', unpack(found, 1, n)) end
  end

  local a, pcall = 3 + releases, redis.pcall
  for i = releases + 1, plain do
    if not (todo and todo[i]) then
      local reply = pcall('SET', KEYS[i], ARGV[a], 'NX', 'PX', ARGV[a + 1])
      if not (reply and reply.ok) then
        todo = todo or {}
        todo[i] = true
      end
    end
    a = a + 3
  end

  -- Lua makes the functions below anew on each run, so most runs end here.
  if not todo and others == 0 then return 1 end
end

local NEVER, FOREIGN_POLL = 999, 20

local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)
local nowText = string.format('%.0f', now)

-- Returns the mode and token of one of our values or heads.
local function parse(value)
  if value then return string.match(value, '^taglock:1 (%S+) (%S+) ') end
end

local function read(key)
  return call('MGET', key)[1]
end

local function exists(key)
  return key and call('EXISTS', key) == 1
end

-- Holders that ask for different numbers of permits still share.
local function shares(mode, other)
  return mode ~= 'write' and other ~= nil and string.byte(mode) == string.byte(other)
end

local function limit(mode)
  return mode == 'read' and math.huge or tonumber(string.match(mode, '=(%d+)')) or 1
end

-- In both sorted sets, each entry has a twin: its name after a "~", with a
-- second number negated. That keeps a set whole when its slot moves.
local function drop(set, entry)
  return call('ZREM', set, entry, '~' .. entry) > 0
end

-- The queue: "MODE TOKEN" by order of arrival, and the twin by -expiry.

local function pruneQueue(queue)
  for _, twin in ipairs(call('ZRANGEBYSCORE', queue, '(-' .. nowText, '(0')) do
    drop(queue, string.sub(twin, 2))
  end
end

-- Calls visit with the mode and token of each waiter in turn, until it says no.
local function walk(queue, visit)
  local after, size = 0, 2
  repeat
    local page = call('ZRANGEBYSCORE', queue, '(' .. after, '+inf', 'WITHSCORES', 'LIMIT', 0, size)
    for i = 1, #page, 2 do
      if not visit(string.match(page[i], '(%S+) (%S+)')) then return end
    end
    local more = #page == 2 * size
    after, size = page[#page], 64
  until not more
end

-- Notifies the waiters that can join `count` holders in mode `held`, if any.
local function wake(queue, held, count)
  pruneQueue(queue)
  walk(queue, function(mode, token)
    if held and not (shares(mode, held) and count < limit(mode)) then return false end
    redis.pcall('PUBLISH', 'taglock:' .. string.sub(token, 1, 16), token)
    held, count = mode, count + 1
    return true
  end)
end

-- Reports whether the waiters ahead of token leave room for it.
local function inTurn(queue, mode, token, count)
  local room, most = true, limit(mode)
  pruneQueue(queue)
  walk(queue, function(other, waiter)
    if waiter == token then return false end
    count = count + 1
    room = shares(mode, other) and count < most
    return room
  end)
  return room
end

-- Gives entry a place, or prolongs it, and returns how many wait ahead of it.
local function join(queue, entry, place)
  local order = call('ZSCORE', queue, entry)
  if not order then
    order = (call('ZREVRANGE', queue, 0, 0, 'WITHSCORES')[2] or 0) + 1
  end
  call('ZADD', queue, order, entry, -(now + place), '~' .. entry)
  if call('PTTL', queue) < place then call('PEXPIRE', queue, place) end
  return call('ZCOUNT', queue, '(0', '(' .. order)
end

-- The shared holders: "TOKEN PID HOST METHOD" by expiry, and the twin by -since.

local function holder(value)
  return string.match(value, '^%S+ %S+ (.*) (%d+)$')
end

local function countHolders(holders)
  for _, entry in ipairs(call('ZRANGEBYSCORE', holders, '(0', '(' .. nowText)) do
    drop(holders, entry)
  end
  return call('ZCARD', holders) / 2
end

local function holdsShare(holders, value)
  return (tonumber(call('ZSCORE', holders, (holder(value)))) or 0) >= now
end

-- Makes the lock name the holder that lasts longest, and last as long.
local function mirror(key, holders, mode)
  local last = call('ZREVRANGE', holders, 0, 0, 'WITHSCORES')
  local since = -call('ZSCORE', holders, '~' .. last[1])
  local left = math.max(last[2] - now, 1)
  call('SET', key, 'taglock:1 ' .. mode .. ' ' .. last[1] .. ' ' .. since, 'PX', left)
  call('PEXPIRE', holders, left)
end

local verbs = {}

function verbs.renew(key, _, holders, value, ttl)
  local mode, token = parse(value)
  local held, owner = parse(read(key))
  if mode == 'write' then
    return owner == token and call('PEXPIRE', key, ttl) or 0
  end
  if not (shares(mode, held) and holdsShare(holders, value)) then return 0 end
  -- A server that is out of memory refuses ZADD as a script's first write only.
  call('PEXPIRE', key, call('PTTL', key) + 1)
  call('ZADD', holders, now + ttl, (holder(value)))
  mirror(key, holders, held)
  return 1
end

function verbs.acquire(key, queue, holders, value, ttl, place)
  local mode, token = parse(value)
  local held, owner = parse(read(key))
  local left, count = call('PTTL', key), 0
  local room = left == -2
  if shares(mode, held) then
    count = countHolders(holders)
    -- With no holders on record, nobody knows how many there are.
    room = count > 0 and count < limit(mode)
    owner = holdsShare(holders, value) and token
  end
  if owner == token then return verbs.renew(key, queue, holders, value, ttl) end

  local entry = mode .. ' ' .. token
  local queued = room and exists(queue)
  if room and (not queued or inTurn(queue, mode, token, count)) then
    if mode == 'write' then
      call('SET', key, value, 'PX', ttl)
    else
      -- Holders that outlived their lock, which somebody deleted, have lost it.
      if count == 0 then call('DEL', holders) end
      local name, since = holder(value)
      call('ZADD', holders, now + ttl, name, '-' .. since, '~' .. name)
      if ttl + 0 >= left then
        call('SET', key, value, 'PX', ttl)
        call('PEXPIRE', holders, ttl)
      end
    end
    if queued then drop(queue, entry) end
    return 1
  end

  place = place + 0
  local ahead = queue and place > 0 and join(queue, entry, place) or 0
  if room then
    local soonest = call('ZREVRANGEBYSCORE', queue, '(0', '-inf', 'WITHSCORES', 'LIMIT', 0, 1)
    left = -soonest[2] - now
  elseif count > 0 then
    left = call('ZRANGEBYSCORE', holders, '(0', '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2] - now
  elseif not (held and queue) then
    left = left < 0 and FOREIGN_POLL or math.min(left, FOREIGN_POLL)
  end
  return -(1000 * ahead + (left < 0 and NEVER or math.min(left + 1, NEVER)))
end

function verbs.release(key, queue, holders, value, ttl)
  local mode, token = parse(value)
  if ttl ~= '0' and verbs.renew(key, queue, holders, value, ttl) == 1 then return 1 end

  local held, owner = parse(read(key))
  local was, shared = false, shares(mode, held)
  if shared then
    was = holdsShare(holders, value)
    if was and owner == token and countHolders(holders) == 1 then
      call('DEL', key, holders)
      held = nil
    elseif was then
      drop(holders, (holder(value)))
      if owner == token then mirror(key, holders, held) end
    end
  elseif owner == token then
    call('DEL', key)
    was, held = true, nil
  end
  if exists(queue) and (drop(queue, mode .. ' ' .. token) or was) then
    wake(queue, held, shared and countHolders(holders) or 0)
  end
  return was and 1 or 0
end

-- The clock keeps fences rising when the counter is lost, and the counter when
-- the clock steps back. Microseconds are exact in a double until the year 2255.
function verbs.fence(key, _, counter, value)
  if select(2, parse(read(key))) ~= select(2, parse(value)) then return 0 end
  local fence = math.max((call('GET', counter) or 0) + 1, micros)
  if fence >= 2 ^ 53 then return 'the fence counter is too large to count on' end
  call('SET', counter, string.format('%.0f', fence))
  return fence
end

-- One operation's failure is not its neighbours'.
local function try(verb, key, queue, ...)
  local ok, reply = pcall(verbs[verb], key, queue ~= key and queue, ...)
  if ok then return reply end
  return type(reply) == 'table' and reply.err or tostring(reply)
end

local replies, a = {}, 3
for i = 1, plain do
  if not (todo and todo[i]) then
    replies[i] = 1
  elseif i <= releases then
    replies[i] = try('release', KEYS[i], KEYS[plain + i], nil, ARGV[a], '0')
  else
    replies[i] = try('acquire', KEYS[i], KEYS[plain + i], nil, ARGV[a], ARGV[a + 1], ARGV[a + 2])
  end
  a = a + (i <= releases and 1 or 3)
end
for k = 2 * plain + 1, #KEYS, 3 do
  replies[#replies + 1] = try(ARGV[a], KEYS[k], KEYS[k + 1], KEYS[k + 2], ARGV[a + 1], ARGV[a + 2], ARGV[a + 3])
  a = a + 4
end
return replies
