//go:build linux || darwin

package faults

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// A store keeps counters on a Redis of its own, which no fault touches. Holders
// read a counter and later write it back plus one, so two at once lose an update.
// Each key has a counter that checks fences, and a twin that does not.
type store struct{ client *redis.Client }

type counters struct {
	Fenced        int64 `redis:"fenced"`
	FencedWrites  int64 `redis:"fencedWrites"`
	Careless      int64 `redis:"careless"`
	AttemptWrites int64 `redis:"attempts"`
}

func openStore(addr string) store {
	// A stopped worker must neither time out nor send a write twice.
	return store{redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, ReadTimeout: -1, WriteTimeout: -1, PoolSize: 64})}
}

var readScript = redis.NewScript(`
if ARGV[1] + 0 > (redis.call('HGET', KEYS[1], 'fence') or 0) + 0 then redis.call('HSET', KEYS[1], 'fence', ARGV[1]) end
local values = redis.call('HMGET', KEYS[1], 'fenced', 'careless')
return {(values[1] or 0) + 0, (values[2] or 0) + 0}`)

var writeScript = redis.NewScript(`
redis.call('HSET', KEYS[1], 'careless', ARGV[3])
redis.call('HINCRBY', KEYS[1], 'attempts', 1)
if ARGV[1] + 0 < redis.call('HGET', KEYS[1], 'fence') + 0 then return 0 end
redis.call('HSET', KEYS[1], 'fenced', ARGV[2])
redis.call('HINCRBY', KEYS[1], 'fencedWrites', 1)
return 1`)

// begin reads the counters, and returns the function that writes them back.
// Neither takes the body's context: they stand for a write that is already on its way.
func (s store) begin(id lockID, fence int64) (finish func() (write, error), err error) {
	ctx, keys := context.Background(), []string{id.String()}
	values, err := readScript.Run(ctx, s.client, keys, fence).Int64Slice()
	return func() (write, error) {
		if ok, err := writeScript.Run(ctx, s.client, keys, fence, values[0]+1, values[1]+1).Bool(); !ok {
			return refused, err
		}
		return accepted, nil
	}, err
}

// totals adds up the counters of all keys.
func (s store) totals(ctx context.Context) (counters, error) {
	var sum counters
	keys, err := s.client.Keys(ctx, "*").Result()
	for _, key := range keys {
		var c counters
		if err := s.client.HGetAll(ctx, key).Scan(&c); err != nil {
			return sum, err
		}
		sum.Fenced += c.Fenced
		sum.FencedWrites += c.FencedWrites
		sum.Careless += c.Careless
		sum.AttemptWrites += c.AttemptWrites
	}
	return sum, err
}
