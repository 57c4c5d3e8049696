-- One worker's whole exchange with one shard of a job. Sending it twice does no harm.
-- The arguments are read in the order in which exchange.rs writes them. Times are in milliseconds.

local SUSPECT_AT, SET_ASIDE_AT, BATCH = 2, 4, 1000
local call, sub = redis.call, string.sub
local prefix = sub(KEYS[1], 1, -#'state' - 1)
local SEEN, HOSTS, WORKERS = prefix .. 'seen', prefix .. 'hosts', prefix .. 'workers'
local DELAYED, SUSPECTS, FAILED = prefix .. 'delayed', prefix .. 'suspects', prefix .. 'failed'
local AWAY, QUEUE = prefix .. 'away', prefix .. 'queue:'
local NOWHERE, READY, WAITING = 0, 1, 2
local LISTS = { prefix .. 'ready', prefix .. 'waiting' }

local cursor = 0
local function text()
  cursor = cursor + 1
  return ARGV[cursor]
end
local function number() return tonumber(text()) end
local function list()
  local words = {}
  for i = 1, number() do words[i] = text() end
  return words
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

-- A call costs more than an argument, so `words` go in as few calls as Lua's stack allows.
local function call_with(command, key, words)
  local replies = {}
  for from = 1, #words, 4000 do
    local reply = call(command, key, unpack(words, from, math.min(from + 3999, #words)))
    for i = 1, type(reply) == 'table' and #reply or 0 do replies[from + i - 1] = reply[i] end
  end
  return replies
end
local function add(words, first, second)
  local n = #words
  words[n + 1], words[n + 2] = first, second
end

-- An entry is its rank (12 bytes), id (16), strikes (1), the host's length (4), the host and the record.
local function priority_of(entry) return (struct.unpack('>I4', entry)) end
local function id_of(entry) return sub(entry, 13, 28) end
local function host_of(entry) return (struct.unpack('>I4c0', entry, 30)) end

-- `best` and `worst` bound the priorities of a host's `count` queued requests; the least goes first.
-- One that nobody has reported on gets a request at a time, since its Crawl-delay is not known yet.
local HOST = '<i4I4ddBdBI4I4I4'
local UNKNOWN = struct.pack(HOST, 0, 1, 0, 0, NOWHERE, 0, 0, 0, 0, 0)
local touched = {}
local function load(names)
  local missing = {}
  for i = 1, #names do
    if not touched[names[i]] then add(missing, names[i]) end
  end
  for i, packed in ipairs(call_with('HMGET', HOSTS, missing)) do
    local out, limit, gap, ready, list, score, is_away, count, best, worst = struct.unpack(HOST, packed or UNKNOWN)
    touched[missing[i]], changed = {
      out = out, limit = limit, gap = gap, ready = ready, list = list, score = score,
      away = is_away, count = count, best = best, worst = worst,
    }, true
  end
end
local function host(name)
  if not touched[name] then load({ name }) end
  return touched[name]
end

-- Lists each host as ready (by its best priority, then by the fewest requests out), as waiting, or as neither.
local function file_hosts()
  local removed, added = { {}, {} }, { {}, {} }
  for name, h in pairs(touched) do
    local list, score = NOWHERE, 0
    if h.away == 0 and h.count > 0 and h.out < h.limit then
      list, score = READY, h.best * 2 ^ 20 + h.out
      if h.ready > now then list, score = WAITING, h.ready end
    end
    if list ~= h.list and h.list ~= NOWHERE then add(removed[h.list], name) end
    if list ~= NOWHERE and (list ~= h.list or score ~= h.score) then add(added[list], score, name) end
    h.list, h.score = list, score
  end
  for list, key in ipairs(LISTS) do
    call_with('ZREM', key, removed[list])
    call_with('ZADD', key, added[list])
  end
end

-- `words` are a score of 0 before each entry.
local function enqueue_all(name, words)
  local h = host(name)
  if h.count == 0 then h.best, h.worst = 2 ^ 32 - 1, 0 end
  for i = 2, #words, 2 do
    local priority = priority_of(words[i])
    if priority < h.best then h.best = priority end
    if priority > h.worst then h.worst = priority end
  end
  local count = call('ZADD', QUEUE .. name, unpack(words))
  h.count, away = h.count + count, away + h.away * count
end
local function enqueue(entry) enqueue_all(host_of(entry), { '0', entry }) end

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

-- This worker's places in each host, which are written back at the end.
local places = {}
local function load_places(names)
  for i, count in ipairs(call_with('HMGET', PLACES, names)) do
    places[names[i]] = places[names[i]] or tonumber(count) or 0
  end
end
local function occupy(name, h, count)
  h.out, places[name] = h.out + count, places[name] + count
end

if mode == 'join' then
  for _, name in ipairs(call('SMEMBERS', AWAY)) do host(name).away = 0 end
  call('DEL', AWAY)
  away = 0
end

-- New requests, by host.
local names = list()
load(names)
for _, name in ipairs(names) do
  local fresh = {}
  for _ = 1, number() do
    local delay, entry = text(), text()
    if call('SADD', SEEN, id_of(entry)) == 1 then
      queued, added = queued + 1, added + 1
      if delay == '0' then add(fresh, '0', entry) else call('ZADD', DELAYED, now + delay, entry) end
    end
  end
  if #fresh > 0 then enqueue_all(name, fresh) end
end

-- Leases that end: done, replaced, failed, and not wanted. One that has expired is not ours to end.
local function end_leases(each)
  local ids = list()
  if #ids == 0 then return 0 end
  for _, entry in ipairs(each and call_with('HMGET', LEASES, ids) or {}) do
    if entry then each(entry) end
  end
  local count = call('HDEL', LEASES, unpack(ids))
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
call_with('HDEL', FAILED, list())

-- After a lost answer, and on leaving, whatever the worker does not know that it holds goes back.
local held = {}
for _, id in ipairs(list()) do held[id] = true end
if mode == 'resync' or mode == 'leave' then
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
names = list()
load(names)
load_places(names)
for _, name in ipairs(names) do
  local h, count, news = touched[name], number(), text()
  occupy(name, h, count - places[name])
  renew = renew or count > 0
  if news == 'pace' then
    h.limit, h.gap = number(), number()
    h.ready = math.max(h.ready, now + number())
  elseif news == 'first' and h.gap > 0 then
    h.limit = 1
  elseif news == 'away' and h.away == 0 then
    h.away, away = 1, away + h.count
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
load(due(LISTS[WAITING]))

local granted, fields, is_paced = {}, {}, 0
local function grant(name, h, entry)
  add(granted, entry)
  add(fields, id_of(entry), entry)
  occupy(name, h, 1)
  h.ready = now + h.gap
  if h.gap > 0 then is_paced = 1 end
end

-- A worker has one suspect at a time, so that the next death tells them apart.
local suspect = want > 0 and takes_suspect and call('LINDEX', SUSPECTS, '0')
if suspect then
  local name = host_of(suspect)
  local h = host(name)
  if h.out < h.limit and h.ready <= now then
    load_places({ name })
    grant(name, h, call('LPOP', SUSPECTS))
  else
    call('RPOPLPUSH', SUSPECTS, SUSPECTS)
  end
end

file_hosts()
if want > #granted then
  names = call('ZRANGE', LISTS[READY], '0', want - #granted - 1)
  load(names)
  load_places(names)
  for i, name in ipairs(names) do
    local h = touched[name]
    local share = h.gap > 0 and 1 or math.ceil((want - #granted) / (#names - i + 1))
    local count = math.min(share, h.limit - h.out)
    local popped = call('ZPOPMIN', QUEUE .. name, count == 1 and '1' or count)
    for j = 1, #popped, 2 do grant(name, h, popped[j]) end
    h.count = #popped < 2 * count and 0 or h.count - count
    if h.count > 0 and h.best ~= h.worst then h.best = priority_of(call('ZRANGE', QUEUE .. name, '0', '0')[1]) end
  end
  file_hosts()
end
call_with('HSET', LEASES, fields)
queued, leased = queued - #granted, leased + #granted

local packed, kept, left = {}, {}, {}
for name, h in pairs(touched) do
  add(packed, name, struct.pack(HOST, h.out, h.limit, h.gap, h.ready, h.list, h.score, h.away, h.count, h.best, h.worst))
  if h.list == WAITING then next_due = math.min(next_due, h.ready) end
end
for name, count in pairs(places) do
  if count == 0 then add(left, name) else add(kept, name, count == 1 and '1' or count) end
end
call_with('HSET', HOSTS, packed)
call_with('HSET', PLACES, kept)
call_with('HDEL', PLACES, left)
if mode == 'leave' then
  call('ZREM', WORKERS, me)
elseif renew or #granted > 0 then
  call('ZADD', WORKERS, now + lease, me)
end
if changed then
  call('HSET', KEYS[1], 'token', token, 'queued', queued, 'leased', leased, 'done', done, 'away', away, 'added', added)
end

local wait = math.ceil(math.max(0, math.min(next_due - now, lease)))
local counts = { queued, leased, away, added }
return { granted, is_paced, set_aside, counts, call('HLEN', LEASES), call('EXISTS', LISTS[READY]), wait }
