-- ARGV: a record, and how long it lasts. Returns per key the record that is there now, which may be an earlier one.
local records = call('MGET', unpack(KEYS))
for i, record in ipairs(records) do
  records[i] = record or ARGV[1]
  call('SET', KEYS[i], records[i], 'PX', ARGV[2])
end
return records
