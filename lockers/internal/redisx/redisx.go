// Package redisx is what the Redis backends share: which clients and servers
// are fit to keep locks, and how to run a script exactly once and have the
// replicas acknowledge it.
package redisx

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/lockers/engine"
)

// Process returns the "PID HOST" of stored values. The host is one word.
var Process = sync.OnceValue(func() string {
	host, _ := os.Hostname() // only for people to read
	if host = strings.Join(strings.Fields(host), "_"); host == "" {
		host = "unknown"
	}
	return strconv.Itoa(os.Getpid()) + " " + host
})

// CheckClient accepts a non-nil [*redis.Client] or [*redis.ClusterClient].
// Other clients may send one key to two servers, or hide the connection that
// WAIT needs.
func CheckClient(client redis.UniversalClient) error {
	if v := reflect.ValueOf(client); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return errors.New("the Redis client is nil")
	}
	const mend = "pass the result of redis.NewClient, NewFailoverClient or NewClusterClient"
	switch client.(type) {
	case *redis.Client, *redis.ClusterClient:
		return nil
	case *redis.Ring, *redis.MultiDBClient:
		return fmt.Errorf("a %T may move a held key to another server, where it is free: %s", client, mend)
	default:
		return fmt.Errorf("cannot tell which server a %T sends a key to: %s", client, mend)
	}
}

// Classify marks err as [engine.ErrUnfit] if asking again will not mend it.
func Classify(err error) error {
	if err == nil || errors.Is(err, engine.ErrUnfit) {
		return err
	}
	if errors.Is(err, redis.ErrClosed) || redis.IsAuthError(err) || denied(err) || replyHas(err, "DB index is out of range") {
		return fmt.Errorf("%w: %w", engine.ErrUnfit, err)
	}
	return err
}

// Unanswered reports whether err is a failure other than a reply of the server.
func Unanswered(err error) bool {
	_, isReply := errors.AsType[redis.Error](err)
	return err != nil && !isReply
}

// denied reports whether the server forbids or lacks a command. Inside a script
// the wording differs from version to version.
func denied(err error) bool {
	return replyHas(err, "NOPERM", "ACL failure", "The user executing the script", "unknown command")
}

// replyHas reports whether err is a server's reply that has one of the texts.
func replyHas(err error, texts ...string) bool {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return false
	}
	for _, text := range texts {
		if strings.Contains(reply.Error(), text) {
			return true
		}
	}
	return false
}

// A ReplyError is an error that a script caught and returned as text.
type ReplyError string

func (e ReplyError) Error() string { return string(e) }

// RedisError makes it a [redis.Error].
func (ReplyError) RedisError() {}
