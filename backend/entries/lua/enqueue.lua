-- ARGV: the hash of queues, the queue, its count, its index of large records, its hold, its target, its limit, the
-- most bytes in a small record; the tokens that the keys were read at, joined, or '' if the writes depend on
-- nothing; per key its pending entry ('' if it is unchanged); then the changes, as names and values, unless they
-- are those entries. Does all or nothing, and returns an Outcome.
local queues, queue, count, large, hold, target, limit, small, reads = unpack(ARGV, 1, 9)
local keys, args, pending, last = KEYS, ARGV, {}, 0
local entries = call('MGET', unpack(keys))
for i = 1, #keys do
  local entry, value = entries[i], args[i + 9]
  if reads == '' then
    if entry and byte(entry, 9) == MARKS then return 'r' end
  elseif not entry or sub(entry, 10, 17) ~= sub(reads, 8 * i - 7, 8 * i) then
    return 'r'
  end
  if value ~= '' then pending[last + 1], pending[last + 2], last = keys[i], value, last + 2 end
end
if last == 0 then return 'q' end
if call('EXISTS', hold) == 1 then return 'r' end

local changes, from = args, #keys + 10
if from > #args then changes, from = pending, 1 end
local final = #changes
local length = (final - from + 1) / 2
if call('XLEN', queue) == 0 then
  call('HSET', queues, queue, target)
  call('DEL', large)
else
  length = length + (call('GET', count) or 0)
  if length > tonumber(limit) then return 'f' end
end

local STEP = 2048 -- unpack gives only some thousand values at a time
local RECORD = 2 ^ 20 -- the bytes at which a record ends, since it can only be read whole
local bytes = 0
for at = from + 1, final, 2 do
  bytes = bytes + #changes[at - 1] + #changes[at]
  if at == final or at - from + 1 == STEP or bytes >= RECORD then
    local id = call('XADD', queue, '*', unpack(changes, from, at))
    if bytes > tonumber(small) then call('XADD', large, id, '', '') end
    from, bytes = at + 1, 0
  end
end
for at = 1, last, STEP do call('MSET', unpack(pending, at, math.min(at + STEP - 1, last))) end
call('SET', count, length)
return 'q'
