local shape, matching, deadline = ARGV[1], ARGV[2], ARGV[3]

if not fields[shape] or not record_starts_with(shape, matching) then return 0 end
if tonumber(deadline) > deadline_of(fields[shape]) then
  save(shape, deadline .. string.sub(fields[shape], 14))
end
return 1
