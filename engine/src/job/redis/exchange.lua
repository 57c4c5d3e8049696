-- One worker's whole exchange with one shard of a job. Sending it twice does no harm.
-- The arguments are read in the order in which exchange.rs writes them. Times are in milliseconds.

local SUSPECT_AT, SET_ASIDE_AT, BATCH = 2, 4, 1000
local call, sub = redis.call, string.sub
local prefix = sub(KEYS[1], 1, -#'state' - 1)
local SEEN, HOSTS, WORKERS = prefix .. 'seen', prefix .. 'hosts', prefix .. 'workers'
local DELAYED, SUSPECTS, FAILED = prefix .. 'delayed', prefix .. 'suspects', prefix .. 'failed'
local AWAY = prefix .. 'away'
local NOWHERE, READY, WAITING = 0, 1, 2
local LISTS = { prefix .. 'ready', prefix .. 'waiting' }

local cursor = 0
local function text()
  cursor = cursor + 1
  return ARGV[cursor]
end
local function number() return tonumber(text()) end
local function list()
  local count = number()
  cursor = cursor + count
  return cursor - count + 1, cursor
end

local token, me, mode, lease = text(), text(), text(), number()
local renew, want, takes_suspect = text() == '1', number(), text() == '1'
local LEASES, PLACES = prefix .. 'leases:' .. me, prefix .. 'places:' .. me

local state = call('HMGET', KEYS[1], 'token', 'queued', 'leased', 'done', 'away', 'added')
if state[1] ~= token and (state[1] or mode ~= 'join') then
  return redis.error_reply('GONE the job is no longer there')
end
local queued, leased, done = tonumber(state[2]) or 0, tonumber(state[3]) or 0, tonumber(state[4]) or 0
local away, added = tonumber(state[5]) or 0, tonumber(state[6]) or 0
local time = call('TIME')
local now = time[1] * 1000 + time[2] / 1000
local changed = mode ~= ''

-- An entry is its rank (12 bytes), id (16), strikes (1), the host's length (4), the host and the record.
local function id_of(entry) return sub(entry, 13, 28) end
local function host_of(entry) return (struct.unpack('>I4c0', entry, 30)) end

-- A host that nobody has reported on gets one request at a time, since its Crawl-delay is not known yet.
local HOST = '<i4I4ddBB'
local touched = {}
local function host(name)
  local h = touched[name]
  if not h then
    h = { out = 0, limit = 1, gap = 0, ready = 0, list = NOWHERE, away = 0, queue = prefix .. 'queue:' .. name }
    local packed = call('HGET', HOSTS, name)
    if packed then h.out, h.limit, h.gap, h.ready, h.list, h.away = struct.unpack(HOST, packed) end
    touched[name], changed = h, true
  end
  return h
end

-- Lists a host as ready (by its best priority, then by the fewest requests out), as waiting, or as neither.
local function file(name, h)
  local head = h.away == 0 and h.out < h.limit and call('ZRANGE', h.queue, '0', '0')[1]
  local list = head and (h.ready > now and WAITING or READY) or NOWHERE
  if h.list ~= list and h.list ~= NOWHERE then call('ZREM', LISTS[h.list], name) end
  if list == READY then
    call('ZADD', LISTS[READY], struct.unpack('>I4', head) * 2 ^ 20 + h.out, name)
  elseif list == WAITING then
    call('ZADD', LISTS[WAITING], h.ready, name)
  end
  h.list = list
end

local function enqueue(entry)
  local h = host(host_of(entry))
  away = away + h.away * call('ZADD', h.queue, '0', entry)
end

local function give_back(entry)
  enqueue(entry)
  queued, leased = queued + 1, leased - 1
end

local function free_places(key)
  local places = call('HGETALL', key)
  for i = 1, #places, 2 do
    local h = host(places[i])
    h.out = h.out - places[i + 1]
  end
  call('DEL', key)
end

if mode == 'join' then
  for _, name in ipairs(call('SMEMBERS', AWAY)) do host(name).away = 0 end
  call('DEL', AWAY)
  away = 0
end

-- New requests, by host.
for _ = 1, number() do
  local name, fresh, n = text(), {}, 0
  for _ = 1, number() do
    local delay, entry = ARGV[cursor + 1], ARGV[cursor + 2]
    cursor = cursor + 2
    if call('SADD', SEEN, id_of(entry)) == 1 then
      queued, added, changed = queued + 1, added + 1, true
      if delay == '0' then
        fresh[n + 1], fresh[n + 2], n = '0', entry, n + 2
      else
        call('ZADD', DELAYED, now + delay, entry)
      end
    end
  end
  if n > 0 then
    local h = host(name)
    away = away + h.away * call('ZADD', h.queue, unpack(fresh))
  end
end

-- Leases that end: done, replaced, failed, and not wanted. One that has expired is not ours to end.
local function end_leases(each)
  local first, last = list()
  if first > last then return 0 end
  for i = first, each and last or 0 do
    local entry = call('HGET', LEASES, ARGV[i])
    if entry then each(entry) end
  end
  local count = call('HDEL', LEASES, unpack(ARGV, first, last))
  leased, changed = leased - count, true
  return count
end
done = done + end_leases()
end_leases()
end_leases(function(entry) call('HSET', FAILED, id_of(entry), entry) end)
end_leases(function(entry)
  enqueue(entry)
  queued = queued + 1
end)

-- Failed requests that have been queued again.
local first, last = list()
if first <= last then call('HDEL', FAILED, unpack(ARGV, first, last)) end

-- After a lost answer, and on leaving, whatever the worker does not know that it holds goes back.
first, last = list()
if mode == 'resync' or mode == 'leave' then
  local held = {}
  for i = first, last do held[ARGV[i]] = true end
  for _, entry in ipairs(call('HVALS', LEASES)) do
    if not held[id_of(entry)] then
      call('HDEL', LEASES, id_of(entry))
      give_back(entry)
    end
  end
  free_places(PLACES)
end
-- If it was the server that was away, the others could not renew either.
if mode == 'resync' then
  for _, worker in ipairs(call('ZRANGE', WORKERS, '0', '-1')) do call('ZADD', WORKERS, 'GT', now + lease, worker) end
end

-- How many places the worker has in each host, and what it has learnt of the host's pace.
for _ = 1, number() do
  local name, places, news = text(), number(), text()
  local h = host(name)
  h.out = h.out + places - (call('HGET', PLACES, name) or 0)
  if places == 0 then call('HDEL', PLACES, name) else call('HSET', PLACES, name, places) end
  renew = renew or places > 0
  if news == 'pace' then
    h.limit, h.gap = number(), number()
    h.ready = math.max(h.ready, now + number())
  elseif news == 'first' and h.gap > 0 then
    h.limit = 1
  elseif news == 'away' and h.away == 0 then
    h.away, away = 1, away + call('ZCARD', h.queue)
    call('SADD', AWAY, name)
  end
end

-- The requests of a worker that has gone silent. Each gets a strike, since it may have been the cause.
local set_aside = {}
for _, worker in ipairs(call('ZRANGEBYSCORE', WORKERS, '-inf', now, 'LIMIT', '0', '8')) do
  if worker ~= me then
    for _, entry in ipairs(call('HVALS', prefix .. 'leases:' .. worker)) do
      local strikes = string.byte(entry, 29) + 1
      entry = sub(entry, 1, 28) .. string.char(strikes) .. sub(entry, 30)
      if strikes >= SET_ASIDE_AT then
        call('HSET', FAILED, id_of(entry), entry)
        set_aside[#set_aside + 1], leased = entry, leased - 1
      elseif strikes >= SUSPECT_AT then
        call('RPUSH', SUSPECTS, entry)
        queued, leased = queued + 1, leased - 1
      else
        give_back(entry)
      end
    end
    free_places(prefix .. 'places:' .. worker)
    call('DEL', prefix .. 'leases:' .. worker)
    call('ZREM', WORKERS, worker)
    changed = true
  end
end

-- Gives the members whose time has come, and notes when the next one's does.
local next_due = math.huge
local function due(key)
  local at = tonumber(call('ZRANGE', key, '0', '0', 'WITHSCORES')[2]) or math.huge
  next_due = math.min(next_due, at)
  return at <= now and call('ZRANGEBYSCORE', key, '-inf', now, 'LIMIT', '0', BATCH) or {}
end
for _, entry in ipairs(due(DELAYED)) do
  call('ZREM', DELAYED, entry)
  enqueue(entry)
end
for _, name in ipairs(due(LISTS[WAITING])) do host(name) end

local granted, fields = {}, {}
local function grant(entry)
  local n = #granted
  granted[n + 1], fields[2 * n + 1], fields[2 * n + 2] = entry, id_of(entry), entry
end
local function occupy(name, h, count)
  h.out, h.ready = h.out + count, now + h.gap
  call('HINCRBY', PLACES, name, count)
end

-- A worker has one suspect at a time, so that the next death tells them apart.
local suspect = want > 0 and takes_suspect and call('LINDEX', SUSPECTS, '0')
if suspect then
  local name = host_of(suspect)
  local h = host(name)
  if h.out < h.limit and h.ready <= now then
    grant(call('LPOP', SUSPECTS))
    occupy(name, h, 1)
  else
    call('RPOPLPUSH', SUSPECTS, SUSPECTS)
  end
end

for name, h in pairs(touched) do file(name, h) end
if want > #granted then
  local names = call('ZRANGE', LISTS[READY], '0', want - #granted - 1)
  for i, name in ipairs(names) do
    local h = host(name)
    local share = math.ceil((want - #granted) / (#names - i + 1))
    local entries = call('ZRANGE', h.queue, '0', math.min(h.gap > 0 and 1 or share, h.limit - h.out) - 1)
    call('ZREMRANGEBYRANK', h.queue, '0', #entries - 1)
    for j = 1, #entries do grant(entries[j]) end
    occupy(name, h, #entries)
    file(name, h)
  end
end
if #granted > 0 then
  call('HSET', LEASES, unpack(fields))
  queued, leased = queued - #granted, leased + #granted
end

for name, h in pairs(touched) do
  call('HSET', HOSTS, name, struct.pack(HOST, h.out, h.limit, h.gap, h.ready, h.list, h.away))
  if h.list == WAITING then next_due = math.min(next_due, h.ready) end
end
if mode == 'leave' then
  call('ZREM', WORKERS, me)
elseif renew or #granted > 0 then
  call('ZADD', WORKERS, now + lease, me)
end
if changed then
  call('HSET', KEYS[1], 'token', token, 'queued', queued, 'leased', leased, 'done', done, 'away', away, 'added', added)
end

local wait = math.ceil(math.max(0, math.min(next_due - now, lease)))
return { granted, set_aside, { queued, leased, away, added }, call('HLEN', LEASES), call('EXISTS', LISTS[READY]), wait }
