package redisx

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/taglock/taglock/lockers/engine"
)

const (
	// DefaultReplicaGrace outlasts the 8 s for which Sentinel leaves a replaced
	// primary writable, and is a third of the default lease.
	DefaultReplicaGrace = 10 * time.Second

	viewLife      = time.Second
	maxAckTimeout = 500 * time.Millisecond
	// rollCall is how long replicas get to show themselves where INFO is denied.
	rollCall = 100 * time.Millisecond
	// A healthy replica reports once a second, so its lag reads 0 or 1.
	healthyLag = time.Second
)

// Policy says what a server must promise.
type Policy struct {
	// AllowEviction accepts a server that may evict keys, or will not say.
	AllowEviction bool
	// ReplicaGrace is how long a silent or vanished replica is still waited for.
	// With 0, no replica ever is.
	ReplicaGrace time.Duration
	// Clock has the server asked for its time, which [Node.Within] needs.
	Clock bool
	// Slots, if not nil, names the primaries in the servers' stead, as Sentinel does
	// for [redis.NewFailoverClusterClient].
	Slots func(context.Context) ([]redis.ClusterSlot, error)
}

// A Node is one primary, or whichever Sentinel names, and what is known of it.
// It starts no goroutine.
type Node struct {
	client *redis.Client
	pipes  sync.Pool            // empty ones, of client
	fuse   atomic.Pointer[fuse] // nil while it is in use
	line   *line                // only a hurried copy has one
	*knowledge
}

// knowledge is what a Node shares with those that [Node.Within] makes of it.
type knowledge struct {
	policy      Policy
	ackTimeout  time.Duration
	replaceable bool        // so a server counts only once vouched for
	selects     atomic.Bool // requests start with SELECT
	lines       sync.WaitGroup
	vouching    singleflight.Group

	mu   sync.Mutex // orders the writers of view
	view atomic.Pointer[view]
}

// A view is what a server last said of itself. It is never changed.
type view struct {
	taken    time.Time
	unfit    error
	blind    bool      // INFO is denied
	replica  bool      // the server is itself a replica
	history  string    // replication ID: changes with a restart or a promotion
	replicas int       // acknowledgements that a durable write needs
	missing  time.Time // since when the server has listed fewer than that
	clock    time.Time // the server's time, some while before taken; zero if unknown
	hurries  []hurry   // made by Within
}

func (v *view) stale() bool { return time.Since(v.taken) > viewLife }

// NewNode does no I/O.
func NewNode(client *redis.Client, policy Policy) *Node {
	n := &Node{client: client, knowledge: &knowledge{policy: policy, ackTimeout: maxAckTimeout, replaceable: replaceable(client, policy)}}
	n.selects.Store(selectable(client.Options()))
	if limit := client.Options().ReadTimeout; limit > 0 {
		// WAIT with a timeout of 0 would never end.
		n.ackTimeout = max(min(maxAckTimeout, limit/2), time.Millisecond)
	}
	return n
}

// Client returns the client that the node was made with.
func (n *Node) Client() *redis.Client { return n.client }

// Ping asks the server whether it is fit to keep locks.
func (n *Node) Ping(ctx context.Context) error {
	if err := n.probe(ctx); err != nil {
		return err
	}
	v := n.view.Load()
	if v.replica {
		return errors.New("the Redis server is a replica: connect to its primary")
	}
	return v.unfit
}

// Fit returns an error if the server must not grant locks. It does I/O only on
// first use and while the server is unfit; [Node.Run] keeps the answer fresh.
func (n *Node) Fit(ctx context.Context) error {
	if v := n.view.Load(); v == nil || v.unfit != nil && v.stale() {
		if err := n.probe(ctx); err != nil {
			return err
		}
	}
	return n.Unfit()
}

// Unfit is [Node.Fit] by what is known already. Ask it after [Node.Run], which
// may have learned more.
func (n *Node) Unfit() error {
	if v := n.view.Load(); v != nil {
		return v.unfit
	}
	return nil
}

// Replicated reports whether only a durable write can be relied on, by what is known.
func (n *Node) Replicated() bool {
	v := n.view.Load()
	return v == nil || v.replicas > 0 || n.replaceable
}

// A survey is the commands that make a view. CONFIG is not among them, as
// managed servers deny it.
type survey struct {
	memory, replication, acks *redis.Cmd
	clock                     *redis.TimeCmd
}

func (n *Node) survey(ctx context.Context, pipe redis.Pipeliner, blind bool) *survey {
	s := &survey{memory: pipe.Do(ctx, "info", "memory"), replication: askReplication(ctx, pipe)}
	if n.policy.Clock {
		s.clock = pipe.Time(ctx)
	}
	if blind {
		// Returns at once, with the replicas that have this connection's writes.
		s.acks = pipe.Do(ctx, "wait", 0, 1)
	}
	return s
}

func askReplication(ctx context.Context, pipe redis.Pipeliner) *redis.Cmd {
	return pipe.Do(ctx, "info", "replication")
}

// historyOf reads the reply to askReplication. It is "" where INFO is denied.
func historyOf(replication *redis.Cmd) string {
	text, _ := replication.Text()
	return field(text, "master_replid")
}

func (n *Node) probe(ctx context.Context) error {
	pipe := n.client.Pipeline()
	s := n.survey(ctx, pipe, false)
	_ = pipe.Process(ctx, once{redis.NewCmd(ctx, "ping")}) // the engine does the retrying
	_, _ = pipe.Exec(ctx)                                  // each command has its own error
	if denied(s.replication.Err()) && n.policy.ReplicaGrace > 0 {
		// Replicas report once a second, so on a server with any traffic a WAIT that
		// returns at once finds none. One that cannot be met asks them all.
		s.acks = pipe.Do(ctx, "wait", math.MaxInt32, min(n.ackTimeout, rollCall).Milliseconds())
		_, err := pipe.Exec(ctx)
		if Unanswered(err) {
			return Classify(err)
		}
	}
	_, err := n.learn(ctx, s)
	return err
}

// learn makes a new view from the replies to a survey.
func (n *Node) learn(ctx context.Context, s *survey) (*view, error) {
	memory, memoryErr := s.memory.Text()
	replication, replicationErr := s.replication.Text()
	for _, err := range []error{memoryErr, replicationErr} {
		if err != nil && !denied(err) {
			return nil, Classify(err)
		}
	}
	v := &view{
		taken:   time.Now(),
		blind:   replicationErr != nil,
		replica: field(replication, "role") == "slave",
		history: historyOf(s.replication),
	}
	if s.clock != nil {
		v.clock = s.clock.Val()
	}
	if !n.policy.AllowEviction {
		v.unfit = checkEviction(field(memory, "maxmemory_policy"))
	}
	lags := replicaLags(replication)
	if v.blind && s.acks != nil {
		acked, _ := s.acks.Int() // with WAIT denied too, no replica can be seen
		lags = make([]time.Duration, max(acked, 0))
	}
	known := n.view.Load()
	if n.replaceable && (known == nil || known.history != v.history) {
		if err := n.vouch(ctx, v.history); err != nil {
			return nil, err
		}
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	last := n.view.Load()
	if n.replaceable && last != nil && last.history != v.history && (known == nil || last.history != known.history) {
		return nil, errReplaced // another has been vouched for in the meantime
	}
	if n.policy.ReplicaGrace > 0 {
		v.countReplicas(last, lags, n.policy.ReplicaGrace)
	}
	n.view.Store(v)
	return v, nil
}

// countReplicas decides how many replicas to wait for, given how long each of
// those online has been silent.
//
// To a primary, a dead replica looks like one that has been promoted in its
// place. So a replica still counts for a grace period after it falls silent or
// vanishes, which gives a fail-over time to reach this client. While another
// replica answers, the primary is not cut off, and a third of that is enough.
func (v *view) countReplicas(last *view, lags []time.Duration, grace time.Duration) {
	for _, lag := range lags {
		if lag <= healthyLag {
			grace /= 3
			break
		}
	}
	for _, lag := range lags {
		if lag <= max(grace, healthyLag) {
			v.replicas++
		}
	}
	if last == nil || last.history != v.history || len(lags) >= last.replicas {
		return
	}
	since := last.missing
	if since.IsZero() {
		since = v.taken
	}
	if v.taken.Sub(since) < grace {
		v.replicas, v.missing = last.replicas, since
	}
}

// amend replaces the view with a changed copy.
func (n *Node) amend(change func(*view)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	v := *n.view.Load()
	change(&v)
	n.view.Store(&v)
}

func (n *Node) expire()     { n.amend(func(v *view) { v.taken = time.Time{} }) }
func (n *Node) allPresent() { n.amend(func(v *view) { v.missing = time.Time{} }) }

func checkEviction(policy string) error {
	switch policy {
	case "noeviction":
		return nil
	case "":
		return fmt.Errorf("%w: INFO is denied or does not show whether Redis may evict held locks: allow +info, or accept the risk with AllowEviction()", engine.ErrUnfit)
	default:
		return fmt.Errorf("%w: with maxmemory-policy %q, Redis may evict held locks: set it to noeviction, or accept the risk with AllowEviction()", engine.ErrUnfit, policy)
	}
}

// field returns the value of one line of INFO, or "".
func field(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// replicaLags reads lines such as "slave0:ip=…,state=online,offset=7,lag=0".
// A replica that is still copying the data set can neither acknowledge nor
// take over.
func replicaLags(info string) []time.Duration {
	var lags []time.Duration
	for line := range strings.Lines(info) {
		if strings.HasPrefix(line, "slave") && strings.Contains(line, "state=online") {
			_, rest, _ := strings.Cut(line, "lag=")
			text, _, _ := strings.Cut(strings.TrimSpace(rest), ",")
			seconds, _ := strconv.Atoi(text) // a server that gives no lag is waited for
			lags = append(lags, time.Duration(seconds)*time.Second)
		}
	}
	return lags
}
