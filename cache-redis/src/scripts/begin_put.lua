local key, owner, millis = KEYS[1], ARGV[1], ARGV[2]
local now, micros = clock()

-- Only to clear away a key of another type.
stored(key, '~put')
save(key, '~put', string.format('%d:%s.%d', now + millis, owner, micros), now)
return micros
