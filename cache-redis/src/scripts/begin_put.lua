local owner, millis = ARGV[1], ARGV[2]

return grant('~put', owner, millis)
