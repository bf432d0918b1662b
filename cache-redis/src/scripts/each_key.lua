
-- Two arguments are for all keys, and then each key has two of its own.
local replies = {}
for i, key in ipairs(KEYS) do
  replies[i] = for_key(key, ARGV[2 * i + 1], ARGV[2 * i + 2])
end
return replies
