local nonce, millis = ARGV[1], ARGV[2]

if not id or term ~= '' then
  stamp = new_id(nonce)
  redis.call('SET', key, stamp, 'PX', millis)
elseif redis.call('PTTL', key) < tonumber(millis) then
  redis.call('PEXPIRE', key, millis)
end
return stamp
