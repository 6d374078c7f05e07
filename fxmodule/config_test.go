package fxmodule_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/caarlos0/env/v11"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.yaml.in/yaml/v3"

	"github.com/taglock/taglock/fxmodule"
	"github.com/taglock/taglock/proxy"
)

func TestEveryLoaderGivesTheSameSettings(t *testing.T) {
	for name, load := range map[string]func(*fxmodule.Config) error{
		"YAML": func(c *fxmodule.Config) error {
			return yaml.Unmarshal([]byte("backend: Memory\r\nprefix: 'shop:'\r\nwait: forever\r\nlease: 10 S\r\n"+
				"overrides:\r\n  Chores.Run: Wait = 0; hold=0\r\n  fxmodule_test.Jobs.Run: lease=2s\r\n"), c)
		},
		"JSON": func(c *fxmodule.Config) error {
			return json.Unmarshal([]byte(`{"backend": "memory", "prefix": "shop:", "wait": "forever", "lease": "10s",
				"overrides": {"Chores.Run": "wait=0;hold=0", "Jobs.Run": "lease=2s"}}`), c)
		},
		"environment": func(c *fxmodule.Config) error {
			return env.ParseWithOptions(c, env.Options{Environment: map[string]string{
				"TAGLOCK_BACKEND": "memory ", "TAGLOCK_PREFIX": "shop:", "TAGLOCK_WAIT": "FOREVER", "TAGLOCK_LEASE": "10s",
				"TAGLOCK_OVERRIDES": "chores.run:wait=0;hold=0, jobs.run: lease=2s",
			}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			var config fxmodule.Config
			require.NoError(t, load(&config))
			var b *proxy.Builder
			_, stop := start(t, fxmodule.Configure(config), fxmodule.Options(proxy.WithPrefix("code:")), fx.Populate(&b, new(*Chores)))
			defer stop()
			assert.Equal(t, "[fxmodule_test.Chores.Run shop:fxmodule_test.Chores:{arg1} wait=0s;lease=10s "+
				"fxmodule_test.Jobs.Run shop:fxmodule_test.Jobs:{arg1} wait=forever;lease=2s]", fmt.Sprint(b.Describe()))
		})
	}
}

func TestConfigMistakes(t *testing.T) {
	err := startError(t, fxmodule.Configure(fxmodule.Config{
		Backend: "etcd", Wait: "2", Lease: "1ms",
		Overrides: map[string]string{"Jobs.Run": "permits=2", "Chores.Run": "wiat=1s"},
	}))
	for _, want := range []string{`unknown backend "etcd"`, `wait: "2" has no unit`, `lease: "1ms" is too short`, "only wait, lease and hold", "wiat"} {
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorContains(t, startError(t, fxmodule.Configure(fxmodule.Config{Backend: "redis"})), "redis takes one url")
	assert.ErrorContains(t, startError(t, fxmodule.Configure(fxmodule.Config{Backend: "memory", URL: "redis://db"})), "would ignore the URL")
	unmet := fxmodule.ConfigureFrom(func(*testing.T) fxmodule.Config { return fxmodule.Config{Prefix: "shop:"} })
	assert.ErrorContains(t, startError(t, fxmodule.Memory(), unmet), "missing type: *testing.T")

	for _, field := range []string{"fxmodule_test.Jobs.Ran", "shop.Nothing.Run"} {
		config := fxmodule.Config{Backend: "memory", Overrides: map[string]string{field: "wait=1s"}}
		assert.ErrorContains(t, startError(t, fxmodule.Configure(config)), fmt.Sprintf("override for %q", field))
	}
}
