package proxy

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/taglock/taglock/internal/service"
	"github.com/taglock/taglock/lockers"
)

const defaultBackend = "default"

// A Builder makes proxies and guards, and owns their backends. Re-entry and
// deadlock detection work among the calls of one builder, so a program has one.
// It is safe for concurrent use.
type Builder struct {
	goroutines goroutines
	closing    gate
	closeLater sync.Once
	scan       sync.Mutex
	waits      waits
	log        logger

	// Set by NewBuilder and its options.
	backends   map[string]*backend
	stores     []*backend // one for each distinct Locker
	inspect    service.Options
	middleware []func(string) (Middleware, error) // for each of inspect.Middleware
	observers  []Observer
	defaults   Timing
	overrides  map[string]*override // by lower-case name
	mistakes   []error

	mu           sync.Mutex
	families     service.Families
	gates        map[reflect.Type]*gate
	descriptions map[Description]struct{}
}

type backend struct {
	name   string
	locker lockers.Locker
	store  int // the same for two names of one Locker
}

// NewBuilder returns a builder whose locks are kept by locker, which may be nil
// if every tag names a backend given to [WithBackend]. It does no I/O.
func NewBuilder(locker lockers.Locker, opts ...Option) (*Builder, error) {
	b := &Builder{
		log:          logger{slowWait: time.Second, longHold: 10 * time.Second, limits: map[logTopic]*logLimit{}},
		backends:     map[string]*backend{},
		inspect:      service.Options{Prefix: "lock:", Funcs: map[string]any{}},
		overrides:    map[string]*override{},
		gates:        map[reflect.Type]*gate{},
		descriptions: map[Description]struct{}{},
	}
	if locker != nil {
		b.addBackend(defaultBackend, locker)
	}
	for _, opt := range opts {
		opt(b)
	}
	if len(b.backends) == 0 && len(b.mistakes) == 0 {
		b.complain("no backend is configured: pass one, such as memlocker.New() for a single process")
	}
	if err := b.defaults.check(); err != nil {
		b.complain("default timing: %w", err)
	}
	if err := checkGoroutineID(); err != nil {
		b.complain("%w", err)
	}
	if err := errors.Join(append(b.mistakes, service.CheckFuncs(b.inspect.Funcs))...); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *Builder) complain(format string, args ...any) {
	b.mistakes = append(b.mistakes, fmt.Errorf("taglock: "+format, args...))
}

func (b *Builder) addBackend(name string, locker lockers.Locker) {
	switch {
	case name == "":
		b.complain("WithBackend: the name is empty")
	case isNil(locker):
		b.complain("backend %q is nil", name)
	case b.backends[name] != nil:
		b.complain("backend %q is given twice", name)
	default:
		be := &backend{name: name, locker: locker, store: len(b.stores)}
		b.backends[name] = be
		for _, other := range b.stores {
			if reflect.ValueOf(locker).Comparable() && other.locker == locker {
				be.store = other.store
				return
			}
		}
		b.stores = append(b.stores, be)
	}
}

func isNil(v any) bool {
	value := reflect.ValueOf(v)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}

// Check is for the end of start-up, when all proxies and guards are made. It
// reports overrides that matched none of them, and backends whose servers cannot
// be reached or are unfit to keep locks.
func (b *Builder) Check(ctx context.Context) error {
	errs := b.unusedOverrides("")
	for _, be := range b.stores {
		if pinger, ok := be.locker.(lockers.Pinger); ok {
			if err := pinger.Ping(ctx); err != nil {
				errs = append(errs, fmt.Errorf("taglock: backend %q: %w", be.name, err))
			}
		}
	}
	return errors.Join(errs...)
}
