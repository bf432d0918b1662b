local shape, owner, millis, replacing = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local lock = shape .. '~lock'

local is_record = fields[shape] and string.find(fields[shape], '^' .. MILLIS .. ':.', 15)
if is_record and (replacing == '' or not record_starts_with(shape, replacing)) then
  return false
end

local token = token_of(lock)
if not token or #token ~= 33 then
  return grant(lock, owner, millis)
elseif is_owned(lock, owner) then
  return token
end
if not is_watched(fields[lock]) then
  redis.call('HSET', key, lock, fields[lock] .. ':w')
end
return {token, deadline_of(fields[lock]) - now}
