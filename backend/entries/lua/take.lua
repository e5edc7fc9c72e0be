-- ARGV: the duty's holder, and how long it goes on. Returns 0 if another has it.
return call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) and 1 or 0
