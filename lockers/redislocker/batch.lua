-- batch.lua carries out a batch of operations: first plain releases, then plain
-- acquires, then any others. Plain means exclusive, and first on its key.
--
--   KEYS  the lock of each plain operation; the queue of each; and for each other
--         operation its lock, its queue, and its shared holders or fence counter
--   ARGV  the time after which to do nothing, or 0; the plan; the values; and, if the
--         only operation is a plain acquire, its ttl. If it is a plain release with no
--         heir, just its value
--
-- The plan has the number of plain releases, the number of plain operations, and
-- series of operations: ",VERB TTL PLACE WIDTH COUNT HEIR" takes the next COUNT
-- values, each for WIDTH operations. HEIR is empty, or for a release the token of a
-- waiter that is known to be alive, and PLACE is then that waiter's lease. The verb
-- "relieve" takes two values each time: that of an acquire, and its donor's.
--
-- A value is what the lock stores; docs/redis.md has the format. Only an acquire
-- needs all of it, and the rest give its start. A side key that an operation must do
-- without is given as the lock's own key.
--
-- The reply is 1 if every operation was plain and succeeded. Otherwise it has an
-- entry for each: 1 for yes, 0 for no, a fence, the text of an error, or for a
-- refusal -(1000 * waiters ahead + ms until a change that nobody will announce).
-- The server's time follows them. Times are in milliseconds.

local KEYS, ARGV, call, find = KEYS, ARGV, redis.call, string.find
local cutoff, plan, time = ARGV[1], ARGV[2], nil

-- A lone release, and below a lone acquire: reading a plan would add a twentieth to the call.
if not plan then
  if call('EXISTS', KEYS[2]) == 0 then
    local value = redis.pcall('GET', KEYS[1]) -- a table if it has another type
    if type(value) == 'string' and find(value, ARGV[1], 1, true) == 1 then return call('DEL', KEYS[1]) end
  end
  cutoff, plan, ARGV = '0', '1 1,release 0 0 1 1 ', {[3] = ARGV[1]}
end

if cutoff ~= '0' then
  time = call('TIME')
  if time[1] * 1000 + time[2] / 1000 > cutoff + 0 then
    return redis.error_reply('LATE the caller has stopped waiting for this request')
  end
end

if #KEYS == 2 and ARGV[4] and call('EXISTS', KEYS[2]) == 0 then
  local reply = redis.pcall('SET', KEYS[1], ARGV[3], 'NX', 'PX', ARGV[4])
  if reply and reply.ok then return 1 end
end

local _, at, releases, plain = find(plan, '^(%d+) (%d+)')
releases, plain = releases + 0, plain + 0
local todo -- plain operations that need the general code

local queues = plain -- a single one is no quicker below than in the general code
if plain > 1 then queues = call('EXISTS', unpack(KEYS, plain + 1, 2 * plain)) end
if queues > 0 then
  todo = {}
  for i = 1, plain do
    todo[i] = queues == plain or call('EXISTS', KEYS[plain + i]) == 1
  end
end

if queues < plain then
  -- MGET, unlike GET, does not fail on a key of another type.
  local found = releases > 0 and call('MGET', unpack(KEYS, 1, releases))
  -- COPY is a SET NX with another key's value and expiry, at two thirds of the cost.
  -- A refusal of it would show in the server's logs and error counts.
  local copies = plain > releases + 1 and select(2, pcall(redis.acl_check_cmd, 'COPY', KEYS[1], KEYS[2])) == true
  local pcall, i, taken, freed, ours, ttl, width, count = redis.pcall, 0, 2, 0
  while i < plain do
    _, at, ttl, width, count = find(plan, '^,%a+ (%d+) %d+ (%d+) (%d+) %w*', at + 1)
    width = width + 0
    for _ = 1, count do
      taken = taken + 1
      local value, model = ARGV[taken], nil
      for k = i + 1, i + width do
        local done
        if todo and todo[k] then
          done = false
        elseif k > releases then
          done = model and pcall('COPY', model, KEYS[k]) == 1
          if not done then
            local reply = pcall('SET', KEYS[k], value, 'NX', 'PX', ttl)
            done = reply and reply.ok
            model = model or copies and done and KEYS[k]
          end
        elseif found[k] and (found[k] == ours or find(found[k], value, 1, true) == 1) then
          done, ours, freed = true, found[k], freed + 1
          found[freed] = KEYS[k]
        end
        if not done then
          todo = todo or {}
          todo[k] = true
        end
      end
      i, ours = i + width, nil
    end
  end
  if freed > 0 then call('DEL', unpack(found, 1, freed)) end

  -- Lua makes the functions below anew on each run, so most runs end here.
  if not todo and #KEYS == 2 * plain then return 1 end
end

local NEVER, FOREIGN_POLL = 999, 20

time = time or call('TIME')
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

-- Drops the entries that have expired, going by a range of scores. The name of each
-- starts at `from`. Time stands still in a run, so once is enough.
local pruned = {}
local function prune(set, low, high, from)
  if pruned[set] then return end
  for _, name in ipairs(call('ZRANGEBYSCORE', set, low, high)) do
    drop(set, string.sub(name, from))
  end
  pruned[set] = true
end

-- The queue: "MODE TOKEN" by order of arrival, and the twin by -expiry. An heir,
-- to whom a release grants the lock, has "MODE TOKEN PID HOST METHOD".

-- Calls visit with the mode, token and entry of each waiter in turn, until it says no.
local function walk(queue, visit)
  prune(queue, '(-' .. nowText, '(0', 2)
  local after, size = 0, 2
  repeat
    local page = call('ZRANGEBYSCORE', queue, '(' .. after, '+inf', 'WITHSCORES', 'LIMIT', 0, size)
    for i = 1, #page, 2 do
      local mode, token = string.match(page[i], '(%S+) (%S+)')
      if not visit(mode, token, page[i]) then return end
    end
    local more = #page == 2 * size
    after, size = page[#page], 64
  until not more
end

-- Reports whether the waiters ahead of token leave room for it.
local function inTurn(queue, mode, token, count)
  local room, most = true, limit(mode)
  walk(queue, function(other, waiter)
    if waiter == token then return false end
    count = count + 1
    room = shares(mode, other) and count < most
    return room
  end)
  return room
end

-- The entry of a value, or of its start.
local function entryOf(value)
  return string.match(value, '^%S+ (.*) %d*$')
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
  return string.match(value, '^%S+ %S+ (.*) (%d*)$')
end

local function countHolders(holders)
  prune(holders, '(0', '(' .. nowText, 1)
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

-- Reports whether the holders leave room for one more in mode, how many share
-- with it, and the lock's PTTL, mode and token.
local function vacancy(key, holders, mode)
  local left = call('PTTL', key)
  if left == -2 then return true, 0, left end
  local held, owner = parse(read(key))
  local count = holders and shares(mode, held) and countHolders(holders) or 0
  -- With no holders on record, nobody knows how many there are.
  return count > 0 and count < limit(mode), count, left, held, owner
end

-- Makes a holder where there is a vacancy.
local function grant(key, holders, mode, value, ttl, left)
  if mode == 'write' then return call('SET', key, value, 'PX', ttl) end
  -- Holders that outlived their lock, which somebody deleted, have lost it.
  if left == -2 then call('DEL', holders) end
  local name, since = holder(value)
  call('ZADD', holders, now + ttl, name, '-' .. since, '~' .. name)
  if ttl + 0 >= left then
    call('SET', key, value, 'PX', ttl)
    call('PEXPIRE', holders, ttl)
  end
end

-- Grants the lock to the heirs that can enter, and notifies the other waiters that
-- can. An heir may be dead, so its grant ends when its place would have, unless it
-- is the one known to be alive.
local function wake(key, queue, holders, alive, lease)
  local room, count, left, held
  walk(queue, function(mode, token, entry)
    local countable = holders or mode == 'write'
    if count then
      room = shares(mode, held) and count < limit(mode)
    else
      room, count, left, held = vacancy(key, holders, mode)
      room = room or not countable and shares(mode, held) -- let it ask
    end
    if not room then return false end

    local message = token
    if countable and entry ~= mode .. ' ' .. token then
      local value = 'taglock:1 ' .. entry .. ' ' .. nowText
      local expiry = -call('ZSCORE', queue, '~' .. entry)
      drop(queue, entry)
      -- One that got in while its slot moved left its place behind. It has been
      -- counted, and a grant would cut its lease short.
      if left ~= -2 and holdsShare(holders, value) then return true end
      local ttl = math.max(expiry - now, token == alive and lease or 1, 1)
      grant(key, holders, mode, value, ttl, left)
      left, message = math.max(left, ttl), string.format('%s %.0f %.0f', token, expiry, ttl)
    end
    redis.pcall('PUBLISH', 'taglock:' .. string.sub(token, 1, 16), message)
    held, count = mode, count + 1
    return true
  end)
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

function verbs.acquire(key, queue, holders, value, ttl, place, _, entry)
  local mode, token = parse(value)
  local room, count, left, _, owner = vacancy(key, holders, mode)
  if count > 0 and holdsShare(holders, value) or mode == 'write' and owner == token then
    return verbs.renew(key, queue, holders, value, ttl)
  end

  entry = entry or mode .. ' ' .. token
  local queued = room and exists(queue)
  if room and (not queued or inTurn(queue, mode, token, count)) then
    grant(key, holders, mode, value, ttl, left)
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
  elseif not (owner and queue) then
    left = left < 0 and FOREIGN_POLL or math.min(left, FOREIGN_POLL)
  end
  return -(1000 * ahead + (left < 0 and NEVER or math.min(left + 1, NEVER)))
end

function verbs.inherit(key, queue, holders, value, ttl, place)
  return verbs.acquire(key, queue, holders, value, ttl, place, nil, entryOf(value))
end

-- The donor's permit is never free, so no waiter is woken.
function verbs.relieve(key, _, holders, value, ttl, _, donor)
  local mode = parse(value)
  local held, owner = parse(read(key))
  if not (shares(mode, held) and holdsShare(holders, donor) and call('ZCARD', holders) / 2 <= limit(mode)) then
    return verbs.renew(key, nil, holders, value, ttl)
  end
  local left = call('PTTL', key)
  grant(key, holders, mode, value, ttl, left)
  drop(holders, (holder(donor)))
  if ttl + 0 < left and owner == select(2, parse(donor)) then mirror(key, holders, mode) end
  return 1
end

function verbs.release(key, queue, holders, value, ttl, lease, heir)
  local mode, token = parse(value)
  if ttl ~= '0' and verbs.renew(key, queue, holders, value, ttl) == 1 then return 1 end

  local held, owner = parse(read(key))
  local was = false
  if shares(mode, held) then
    was = holdsShare(holders, value)
    if was and owner == token and countHolders(holders) == 1 then
      call('DEL', key, holders)
    elseif was then
      drop(holders, (holder(value)))
      if owner == token then mirror(key, holders, held) end
    end
  elseif owner == token then
    call('DEL', key)
    was = true
  end
  if exists(queue) and (drop(queue, entryOf(value)) or was) then
    wake(key, queue, holders, heir, lease + 0)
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
local function try(verb, key, queue, extra, ...)
  local ok, reply = pcall(verbs[verb], key, queue ~= key and queue, extra ~= key and extra, ...)
  if ok then return reply end
  return type(reply) == 'table' and reply.err or tostring(reply)
end

local replies, i, v = {}, 0, 2
for verb, ttl, place, width, count, heir in string.gmatch(plan, ',(%a+) (%d+) (%d+) (%d+) (%d+) (%w*)') do
  for _ = 1, count do
    v = v + 1
    local value, other = ARGV[v], heir
    if verb == 'relieve' then v, other = v + 1, ARGV[v + 1] end
    for _ = 1, width do
      i = i + 1
      if i > plain then
        local k = 3 * i - plain - 2
        replies[i] = try(verb, KEYS[k], KEYS[k + 1], KEYS[k + 2], value, ttl, place, other)
      elseif todo and todo[i] then
        replies[i] = try(verb, KEYS[i], KEYS[plain + i], KEYS[i], value, ttl, place, other)
      else
        replies[i] = 1
      end
    end
  end
end
replies[i + 1] = now
return replies
