package relay_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/taglock/taglock/internal/relay"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// end is one end of a relayed connection.
type end struct {
	net.Conn
	t *testing.T
}

// start returns a relay, and a function that opens a connection through it.
func start(t *testing.T) (*relay.Relay, func() (client, server end)) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	r := relay.New(t, listener.Addr().String())
	wrap := func(c net.Conn, err error) end {
		require.NoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return end{c, t}
	}
	return r, func() (end, end) { return wrap(net.Dial("tcp", r.Addr())), wrap(listener.Accept()) }
}

func (e end) send(text string) {
	_, err := io.WriteString(e, text)
	require.NoError(e.t, err)
}

func (e end) read(n int, limit time.Duration) (string, error) {
	require.NoError(e.t, e.SetReadDeadline(time.Now().Add(limit)))
	buf := make([]byte, n)
	_, err := io.ReadFull(e, buf)
	return string(buf), err
}

func (e end) expect(text string) {
	e.t.Helper()
	got, err := e.read(len(text), 20*time.Second)
	require.NoError(e.t, err)
	require.Equal(e.t, text, got)
}

func (e end) expectSilence() {
	e.t.Helper()
	_, err := e.read(1, 50*time.Millisecond)
	require.ErrorIs(e.t, err, os.ErrDeadlineExceeded)
}

func (e end) expectClosed() {
	e.t.Helper()
	_, err := e.read(1, 20*time.Second)
	require.Error(e.t, err)
	require.NotErrorIs(e.t, err, os.ErrDeadlineExceeded)
}

func pass(from, to end, text string) {
	from.send(text)
	to.expect(text)
}

func TestCounts(t *testing.T) {
	r, connect := start(t)
	client, server := connect()
	for range 3 {
		pass(client, server, "ask")
		pass(server, client, "answer")
		pass(server, client, "more")
	}
	assert.Equal(t, 3, r.RoundTrips())
	assert.Equal(t, 1, r.Open())
	require.NoError(t, client.Close())
	server.expectClosed()
	require.NoError(t, server.Close())
	assert.Eventually(t, func() bool { return r.Open() == 0 }, 20*time.Second, time.Millisecond)
	assert.Equal(t, 1, r.Total())
}

func TestDelaysOverlap(t *testing.T) {
	r, connect := start(t)
	client, server := connect()
	const delay, sends = 200 * time.Millisecond, 50
	r.Delay(delay)
	began := time.Now()
	for range sends {
		client.send("x")
		time.Sleep(time.Millisecond) // so that each is read by itself
	}
	for range sends {
		server.expect("x")
	}
	pass(server, client, "done")
	assert.GreaterOrEqual(t, time.Since(began), 2*delay)
	assert.Less(t, time.Since(began), sends*delay/2)
}

func TestHeldRequestOutlivesItsClient(t *testing.T) {
	r, connect := start(t)
	client, server := connect()
	r.Hold(relay.Requests)
	client.send("late")
	<-r.Held()
	pass(server, client, "the other way is open")
	require.NoError(t, client.Close())
	server.expectSilence()
	r.Release()
	server.expect("late")
	server.expectClosed()
}

func TestHealCutsOnlyStreamsWithAGap(t *testing.T) {
	r, connect := start(t)
	client, server := connect()
	idleClient, idleServer := connect()
	r.Swallow(relay.Both)
	server.send("gone")
	<-r.Held()
	client.expectSilence()
	r.Heal()
	client.expectClosed()
	pass(idleClient, idleServer, "fine")
}

func TestDropNextReplyActsOnce(t *testing.T) {
	r, connect := start(t)
	client, server := connect()
	r.DropNextReply()
	pass(client, server, "ask")
	server.send("answer")
	client.expectClosed()
	client, server = connect()
	pass(server, client, "answer")
}

func TestMatchingSeesEarlierAndSplitText(t *testing.T) {
	r, connect := start(t)
	earlier, earlierServer := connect()
	split, splitServer := connect()
	other, otherServer := connect()
	pass(earlier, earlierServer, "SUBSCRIBE")
	r.Matching("subscribe").Hold(relay.Replies)
	pass(split, splitServer, "subs")
	pass(split, splitServer, "cribe")
	earlierServer.send("a")
	splitServer.send("b")
	earlier.expectSilence()
	split.expectSilence()
	pass(otherServer, other, "c")
	r.Heal()
	earlier.expect("a")
	split.expect("b")
}

func TestRefuseAndCut(t *testing.T) {
	r, connect := start(t)
	client, server := connect()
	pass(client, server, "open")
	r.Refuse()
	refused, _ := connect()
	refused.expectClosed()
	pass(client, server, "still open")
	r.Cut()
	client.expectClosed()
	r.Heal()
	client, server = connect()
	pass(client, server, "back")
}
