for _, key in ipairs(KEYS) do
  redis.call('SET', key, '', 'PX', 10000)
end
