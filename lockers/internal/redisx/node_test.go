package redisx

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestReplicasToWaitFor(t *testing.T) {
	const s = time.Second
	now := time.Now()
	for name, c := range map[string]struct {
		last view
		lags []time.Duration
		want int
	}{
		"all that are online":           {view{}, []time.Duration{0, s}, 2},
		"the only one, silent":          {view{replicas: 1}, []time.Duration{9 * s}, 1},
		"the only one, silent for long": {view{replicas: 1}, []time.Duration{11 * s}, 0},
		"one of two, silent":            {view{replicas: 2}, []time.Duration{0, 3 * s}, 2},
		"one of two, silent for long":   {view{replicas: 2}, []time.Duration{0, 4 * s}, 1},
		"just vanished":                 {view{replicas: 1}, nil, 1},
		"the only one, vanished":        {view{replicas: 1, missing: now.Add(-9 * s)}, nil, 1},
		"vanished long ago":             {view{replicas: 1, missing: now.Add(-11 * s)}, nil, 0},
		"one of two, vanished":          {view{replicas: 2, missing: now.Add(-4 * s)}, []time.Duration{0}, 1},
		"another primary's":             {view{replicas: 2, history: "old"}, nil, 0},
	} {
		v := view{taken: now}
		v.countReplicas(&c.last, c.lags, DefaultReplicaGrace)
		assert.Equal(t, c.want, v.replicas, name)
	}
}

func TestOnlyOnlineReplicasCount(t *testing.T) {
	const info = "# Replication\r\nrole:master\r\nconnected_slaves:3\r\n" +
		"slave0:ip=127.0.0.1,port=1,state=online,offset=7,lag=12\r\n" +
		"slave1:ip=127.0.0.1,port=2,state=wait_bgsave,offset=0,lag=0\r\n" +
		"slave2:ip=127.0.0.1,port=3,state=online,offset=7,lag=1,type=replica\r\n"
	assert.Equal(t, []time.Duration{12 * time.Second, time.Second}, replicaLags(info))
}
