
-- Two arguments are for all keys, and then each key has two of its own.
local replies = {}
for i, key in ipairs(KEYS) do
  -- A full server refuses some keys and serves others, so each gets its own error.
  local is_ok, reply = pcall(for_key, key, ARGV[2 * i + 1], ARGV[2 * i + 2])
  replies[i] = is_ok and reply or {err = 'ERR ' .. (type(reply) == 'table' and reply.err or reply)}
end
return replies
