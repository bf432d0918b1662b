local lock, owner, millis = ARGV[1] .. '~lock', ARGV[2], ARGV[3]

if not is_owned(lock, owner) then return 0 end
save(lock, string.format('%d', now + millis) .. string.sub(fields[lock], 14))
return 1
