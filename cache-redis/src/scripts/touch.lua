local key, shape, matching, deadline = KEYS[1], unpack(ARGV)
local now = clock()

local record = live(key, shape, now)
if not record or not starts_with(record, matching) then return 0 end
if tonumber(deadline) > deadline_of(record) then
  save(key, shape, deadline .. sub(record, 14), now)
end
return 1
