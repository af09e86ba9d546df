-- Reads or commits to one shelf, whose five keys share a cluster slot.
local state = KEYS[1] -- hash: version and epoch
local bodies = KEYS[2] -- hash: key -> body
local order = KEYS[3] -- sorted set of keys, all at score 0, so in byte order
local versions = KEYS[4] -- sorted set of keys, scored by version
local fence = KEYS[5] -- a string where format 1 has its state, which fails a process of that format

local held = redis.call('HMGET', state, 'version', 'epoch')
local version, epoch = tonumber(held[1]) or 0, tonumber(held[2]) or 0

-- Lua unpacks at most 8,000 values at once.
local function in_batches(keys, handle)
    for first = 1, #keys, 1000 do
        handle(first, math.min(first + 999, #keys))
    end
end

local function keys_in(start, stop, limit, reverse)
    if reverse then
        return redis.call('ZREVRANGEBYLEX', order, '(' .. stop, '[' .. start, 'LIMIT', 0, limit)
    end
    return redis.call('ZRANGEBYLEX', order, '[' .. start, '(' .. stop, 'LIMIT', 0, limit)
end

-- The keys, their versions and their bodies; the last two are nil for a key that is absent.
local function columns(keys)
    local key_versions, key_bodies = {}, {}
    in_batches(keys, function(first, last)
        local scores = redis.call('ZMSCORE', versions, unpack(keys, first, last))
        local values = redis.call('HMGET', bodies, unpack(keys, first, last))
        for i = first, last do
            key_versions[i] = tonumber(scores[i - first + 1]) or false
            key_bodies[i] = values[i - first + 1]
        end
    end)
    return { keys, key_versions, key_bodies }
end

local function read(keys, spans, since)
    local changed = since ~= cjson.null and redis.call('ZRANGEBYSCORE', versions, since + 1, '+inf') or {}
    local answer = { version, epoch, columns(keys), columns(changed) }
    for _, span in ipairs(spans) do
        answer[#answer + 1] = columns(keys_in(span[1], span[2], span[3] == cjson.null and -1 or span[3], span[4]))
    end
    return answer
end

local function conditions_hold(terms)
    if terms.epoch ~= epoch or (terms.version ~= cjson.null and terms.version ~= version) then
        return false
    end
    for key, expected in pairs(terms.expect) do
        if (tonumber(redis.call('ZSCORE', versions, key)) or 0) ~= expected then
            return false
        end
    end
    return true
end

-- Redis never rolls a script back, so whatever could stop it must do so before the first write: a key of another
-- type, or a command that the user may not run. Redis itself refuses for want of memory only before that write.
local function fail_now_or_never()
    redis.call('HLEN', bodies)
    redis.call('ZCARD', versions)
    keys_in('', '', 0)
    for _, command in ipairs({ 'HSET', 'HDEL', 'ZADD', 'ZREM', 'SET' }) do
        if redis.acl_check_cmd and not redis.acl_check_cmd(command, state, 0, 0) then
            error({ err = 'NOPERM this user may not run ' .. command })
        end
    end
end

-- Returns the new version, nil if a condition failed, or 0 if the shelf is new and must be listed first.
local function commit(terms, is_listed, has_label, label)
    if not conditions_hold(terms) then
        return false
    end
    if version == 0 and not is_listed then
        return 0
    end
    fail_now_or_never()
    -- A full server refuses only if the first write needs memory. So an erasure begins with its deletes, and no other.
    if #terms.puts > 0 and not terms.withdraws then
        redis.call('HSET', state, 'version', version)
    end
    for _, span in ipairs(terms.deletes) do
        local doomed = keys_in(span[1], span[2], -1)
        in_batches(doomed, function(first, last)
            redis.call('HDEL', bodies, unpack(doomed, first, last))
            redis.call('ZREM', order, unpack(doomed, first, last))
            redis.call('ZREM', versions, unpack(doomed, first, last))
        end)
    end
    version = version + 1
    for i, key in ipairs(terms.puts) do
        redis.call('HSET', bodies, key, ARGV[5 + i])
        redis.call('ZADD', order, 0, key)
        redis.call('ZADD', versions, version, key)
    end
    if version == 1 then
        redis.call('SET', fence, 'moved')
    end
    if has_label then
        redis.call('HSET', state, 'label', label)
    end
    redis.call('HSET', state, 'version', version, 'epoch', epoch + (terms.withdraws and 1 or 0))
    return version
end

if ARGV[1] == 'read' then
    return read(unpack(cjson.decode(ARGV[2])))
end
return commit(cjson.decode(ARGV[2]), ARGV[3] == '1', ARGV[4] == '1', ARGV[5])
