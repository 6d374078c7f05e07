package fxmodule

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.uber.org/fx"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/lockers/redislocker"
	"github.com/taglock/taglock/lockers/redlocker"
	"github.com/taglock/taglock/proxy"
	"github.com/taglock/taglock/tags"
)

// Config is what usually differs between deployments. Fill it with any YAML,
// JSON or environment loader, and give it to [Configure]. An empty field changes nothing.
//
// Durations are text, written as in a tag, so every loader reads them alike.
type Config struct {
	// Backend is "memory", "redis" or "redlock". With only a URL it is "redis".
	Backend string `yaml:"backend" json:"backend,omitempty" mapstructure:"backend" env:"TAGLOCK_BACKEND" envconfig:"TAGLOCK_BACKEND"`
	// URL is the server for "redis".
	URL string `yaml:"url" json:"url,omitempty" mapstructure:"url" env:"TAGLOCK_URL" envconfig:"TAGLOCK_URL"`
	// URLs are the servers for "redlock".
	URLs []string `yaml:"urls" json:"urls,omitempty" mapstructure:"urls" env:"TAGLOCK_URLS" envconfig:"TAGLOCK_URLS"`
	// AllowEviction accepts a Redis that may evict keys, and so lose locks.
	AllowEviction bool `yaml:"allow_eviction" json:"allow_eviction,omitempty" mapstructure:"allow_eviction" env:"TAGLOCK_ALLOW_EVICTION" envconfig:"TAGLOCK_ALLOW_EVICTION"`
	// Prefix replaces "lock:" at the start of every key.
	Prefix string `yaml:"prefix" json:"prefix,omitempty" mapstructure:"prefix" env:"TAGLOCK_PREFIX" envconfig:"TAGLOCK_PREFIX"`
	// Wait is for tags that give none: "2s", "0" or "forever".
	Wait string `yaml:"wait" json:"wait,omitempty" mapstructure:"wait" env:"TAGLOCK_WAIT" envconfig:"TAGLOCK_WAIT"`
	// Lease is for tags that give none.
	Lease string `yaml:"lease" json:"lease,omitempty" mapstructure:"lease" env:"TAGLOCK_LEASE" envconfig:"TAGLOCK_LEASE"`
	// Overrides replace the wait, lease or hold of single fields, as in
	// "shop.Inventory.Deduct": "wait=500ms;lease=5s". One for a field that does
	// not exist fails start-up.
	Overrides map[string]string `yaml:"overrides" json:"overrides,omitempty" mapstructure:"overrides" env:"TAGLOCK_OVERRIDES" envconfig:"TAGLOCK_OVERRIDES"`
}

// Configure applies config, after all [Options].
func Configure(config Config) fx.Option {
	return ConfigureFrom(func() Config { return config })
}

// ConfigureFrom is [Configure] for a configuration that comes from the graph. The
// constructor returns a [Config], and may also return an error.
func ConfigureFrom(constructor any) fx.Option { return contribute(constructor, Config.part) }

// afterOptions puts a part behind all those that are in the order written.
const afterOptions = 1 << 62

// part has every mistake, and the backend even then if that is in order.
func (c Config) part() part {
	p := part{order: afterOptions}
	note := func(setting string, err error) {
		if err != nil {
			p.err = errors.Join(p.err, fmt.Errorf("taglock: config: %s: %w", setting, err))
		}
	}
	duration := func(setting, text string, parse func(string) (time.Duration, error), option func(time.Duration) proxy.Option) {
		if strings.TrimSpace(text) == "" {
			return
		}
		d, err := parse(text)
		if note(setting, err); err == nil {
			p.options = append(p.options, option(d))
		}
	}

	locker, err := c.open()
	if note("backend", err); err == nil {
		p.locker = locker
	}
	if prefix := strings.TrimSpace(c.Prefix); prefix != "" {
		p.options = append(p.options, proxy.WithPrefix(prefix))
	}
	duration("wait", c.Wait, tags.ParseWait, proxy.WithDefaultWait)
	duration("lease", c.Lease, tags.ParseLease, proxy.WithDefaultLease)
	for _, field := range slices.Sorted(maps.Keys(c.Overrides)) {
		timing, err := parseOverride(c.Overrides[field])
		note(fmt.Sprintf("override for %q", field), err)
		p.options = append(p.options, proxy.WithOverride(field, timing))
	}
	return p
}

func (c Config) open() (lockers.Locker, error) {
	backend := strings.ToLower(strings.TrimSpace(c.Backend))
	hasURL := strings.TrimSpace(c.URL) != ""
	switch {
	case backend == "" && !hasURL && len(c.URLs) == 0:
		return nil, nil
	case backend == "memory" && (hasURL || len(c.URLs) > 0):
		return nil, errors.New(`"memory" would ignore the URL, and not exclude other processes: remove one of them`)
	case backend == "memory":
		return memlocker.New(), nil
	case backend == "" || backend == "redis":
		if !hasURL || len(c.URLs) > 0 {
			return nil, errors.New(`redis takes one url; urls is for the backend "redlock"`)
		}
		return redislocker.Open(c.URL, when(c.AllowEviction, redislocker.AllowEviction())...)
	case backend == "redlock":
		urls := append(when(hasURL, c.URL), c.URLs...)
		return openRedlock(urls, when(c.AllowEviction, redlocker.AllowEviction())...)
	case strings.ContainsAny(backend, ":@"): // quoting it could show a password
		return nil, errors.New("it looks like a URL: put that in url")
	}
	return nil, fmt.Errorf("unknown backend %q: use memory, redis or redlock, or leave it out and add fxmodule.Backend", c.Backend)
}

func when[T any](condition bool, value T) []T {
	if condition {
		return []T{value}
	}
	return nil
}

func parseOverride(text string) (timing proxy.Timing, err error) {
	spec, err := tags.Parse(text)
	if err != nil {
		return timing, err
	}
	rest, _ := tags.Parse("")
	rest.Wait, rest.WaitSet, rest.Lease, rest.LeaseSet, rest.Hold = spec.Wait, spec.WaitSet, spec.Lease, spec.LeaseSet, spec.Hold
	if !reflect.DeepEqual(rest, spec) {
		return timing, errors.New("only wait, lease and hold can be overridden")
	}
	if spec.WaitSet {
		timing.Wait = &spec.Wait
	}
	if spec.LeaseSet {
		timing.Lease = &spec.Lease
	}
	if strings.Contains(strings.ToLower(text), "hold") { // hold=0 takes a tag's hold away
		timing.Hold = &spec.Hold
	}
	return timing, nil
}
