package testserver

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

const zooKeeperJar = "/usr/share/java/zookeeper.jar"

// zooKeeperConfig grants session timeouts from 200 ms to a minute. Its limits are
// in ticks, and long enough for a busy machine.
const zooKeeperConfig = `tickTime=100
initLimit=200
syncLimit=100
maxSessionTimeout=60000
maxClientCnxns=0
clientPortAddress=127.0.0.1
admin.enableServer=false
4lw.commands.whitelist=srvr,wchp,mntr
`

// ZooKeeper is one ZooKeeper server.
type ZooKeeper struct {
	*Process
}

// StartZooKeeper starts a standalone server. Each setting is a line of zoo.cfg,
// such as "forceSync=no", and wins over the defaults. The server removes empty
// containers within about a second.
func StartZooKeeper(t testing.TB, settings ...string) *ZooKeeper {
	t.Helper()
	spec := zooKeeperSpec(t, settings)
	spec.Ready = func(p *Process) error {
		_, err := (&ZooKeeper{p}).mode()
		return err
	}
	return &ZooKeeper{Start(t, spec)}
}

func zooKeeperSpec(t testing.TB, settings []string) Spec {
	t.Helper()
	if _, err := os.Stat(zooKeeperJar); err != nil {
		Missing(t, "zookeeper")
	}
	return Spec{
		Program: Find(t, "java"),
		Args: func(p *Process) []string {
			config := fmt.Sprintf("%sdataDir=%s\nclientPort=%d\n%s\n", zooKeeperConfig, p.Dir, p.Ports[0], strings.Join(settings, "\n"))
			must(t, os.WriteFile(filepath.Join(p.Dir, "zoo.cfg"), []byte(config), 0o600))
			return []string{
				"-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
				"-Djava.net.preferIPv4Stack=true",
				"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
				"-Dzookeeper.jmx.log4j.disable=true",
				"-Dzookeeper.preAllocSize=4096",
				"-Dznode.container.checkIntervalMs=500",
				"-cp", zooKeeperJar + ":/usr/share/java/slf4j-simple.jar",
				"org.apache.zookeeper.server.quorum.QuorumPeerMain", "zoo.cfg",
			}
		},
	}
}

// Ask returns the server's answer to the four-letter command srvr, wchp or mntr.
func (z *ZooKeeper) Ask(command string) (string, error) {
	conn, err := net.Dial("tcp", z.Addr())
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	if _, err := io.WriteString(conn, command); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

// mode is standalone, leader or follower, once the server is serving.
func (z *ZooKeeper) mode() (string, error) {
	answer, err := z.Ask("srvr")
	_, rest, serving := strings.Cut(answer, "Mode: ")
	if !serving {
		return "", errors.Join(fmt.Errorf("%s is not serving", z.Addr()), err)
	}
	mode, _, _ := strings.Cut(rest, "\n")
	return mode, nil
}

// ZooKeeperEnsemble is three servers. A server's Restart returns before it has
// rejoined: AwaitAll waits for that.
type ZooKeeperEnsemble struct {
	Servers []*ZooKeeper

	t testing.TB
}

// StartZooKeeperEnsemble starts three servers with the settings of
// StartZooKeeper, and waits until all of them serve.
func StartZooKeeperEnsemble(t testing.TB, settings ...string) *ZooKeeperEnsemble {
	t.Helper()
	const size = 3
	var peers []string
	for id := 1; id <= size; id++ {
		peers = append(peers, fmt.Sprintf("server.%d=%s:%d", id, loopback(FreePort(t)), FreePort(t)))
	}
	e := &ZooKeeperEnsemble{t: t}
	for id := 1; id <= size; id++ {
		spec := zooKeeperSpec(t, append(peers[:size:size], settings...))
		spec.Setup = func(p *Process) {
			must(t, os.WriteFile(filepath.Join(p.Dir, "myid"), []byte(strconv.Itoa(id)), 0o600))
		}
		e.Servers = append(e.Servers, &ZooKeeper{Start(t, spec)})
	}
	e.AwaitAll()
	return e
}

// Addrs are the client addresses, in the order of Servers.
func (e *ZooKeeperEnsemble) Addrs() []string {
	var addrs []string
	for _, server := range e.Servers {
		addrs = append(addrs, server.Addr())
	}
	return addrs
}

// AwaitAll waits until every server serves.
func (e *ZooKeeperEnsemble) AwaitAll() {
	e.t.Helper()
	Await(e.t, func() error {
		for _, server := range e.Servers {
			if _, err := server.mode(); err != nil {
				return err
			}
		}
		return nil
	})
}

// Leader waits until there is a leader, and returns it.
func (e *ZooKeeperEnsemble) Leader() *ZooKeeper {
	e.t.Helper()
	var leader *ZooKeeper
	Await(e.t, func() error {
		for _, leader = range e.Servers {
			if mode, _ := leader.mode(); mode == "leader" {
				return nil
			}
		}
		return errors.New("the ensemble has no leader")
	})
	return leader
}
