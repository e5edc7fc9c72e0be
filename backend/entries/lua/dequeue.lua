-- ARGV: the duty, its holder, the flush's token, the queue, the id of the last flushed record, the dead letters,
-- their standing, the queue's count, its index of large records, the number of flushed changes; per key the token
-- of its last flushed change, and the row as Postgres stored it or ''; then per refused change its place in the
-- queue and the reason. Returns 0 if the caller has lost the duty.
local duty, holder, flush, queue, last, dead, standing, count, large, flushed = unpack(ARGV, 1, 10)
if call('GET', duty) ~= holder then return 0 end

for from = 1, #KEYS, 1024 do
  for n, entry in ipairs(call('MGET', unpack(KEYS, from, math.min(from + 1023, #KEYS)))) do
    local i = from + n - 1
    local kind = entry and byte(entry, 9)
    if kind == VALUE or kind == LEASE then
      call('DEL', KEYS[i]) -- the pending entry was lost, so this one may be older than the flush
    elseif kind == PENDING and sub(entry, 10, 17) == ARGV[2 * i + 9] then
      local seen, value = sub(entry, 1, 8), ARGV[2 * i + 10]
      if value ~= '' and (seen == NOBODY or seen == flush) then
        putValue(KEYS[i], value)
      else
        call('DEL', KEYS[i])
      end
    end
  end
end

local reasons, place = {}, 0
for at = 2 * #KEYS + 11, #ARGV, 2 do reasons[tonumber(ARGV[at])] = ARGV[at + 1] end
if next(reasons) then
  for _, record in ipairs(call('XRANGE', queue, '-', last)) do
    for at = 1, #record[2], 2 do
      local key, change = record[2][at], record[2][at + 1]
      if reasons[place] then
        call('HSETNX', standing, key, call('XADD', dead, '*', key, change, 'reason', reasons[place]))
      else
        call('HDEL', standing, key)
      end
      place = place + 1
    end
  end
elseif call('EXISTS', standing) == 1 then
  for _, key in ipairs(KEYS) do call('HDEL', standing, key) end
end
for _, stream in ipairs({queue, large}) do
  call('XTRIM', stream, 'MINID', last)
  call('XDEL', stream, last)
end
if call('DECRBY', count, flushed) <= 0 then call('DEL', count) end
return 1
