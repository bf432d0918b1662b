local nonce, lifetime = ARGV[1], ARGV[2]

if group_lifetime() then return stamp end
return start_term(new_id(nonce), lifetime)
