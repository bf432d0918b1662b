local key, owner, millis = KEYS[1], ARGV[1], ARGV[2]
local now, micros = clock()

save(key, '~put', string.format('%d:%s.%d', now + millis, owner, micros), now)
return micros
