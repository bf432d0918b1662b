local lifetime = group_lifetime()

if not lifetime then return 0 end
start_term(id, lifetime)
return 1
