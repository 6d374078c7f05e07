package tags_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/tags"
)

func TestEachAttributeIsRead(t *testing.T) {
	for tag, set := range map[string]func(*tags.Spec){
		"":                              func(*tags.Spec) {},
		" ; mode=Write; busy=ERROR; ":   func(*tags.Spec) {},
		"renew;fair=false;hold=0":       func(*tags.Spec) {},
		" KEY = a , shard(b, 4) ;":      func(s *tags.Spec) { s.Keys = []string{"a", "shard(b, 4)"} },
		`key='a;b,c=\'' + id`:           func(s *tags.Spec) { s.Keys = []string{`'a;b,c=\'' + id`} },
		"args= a, _, _, #b":             func(s *tags.Spec) { s.Args = []string{"a", "_", "_", "b"} },
		"name='a;b=c'":                  func(s *tags.Spec) { s.Name = "a;b=c" },
		"name=Stock;Scope=METHOD":       func(s *tags.Spec) { s.Name, s.MethodScope, s.ScopeSet = "Stock", true, true },
		"wait=0":                        func(s *tags.Spec) { s.WaitSet = true },
		"wait=Forever":                  func(s *tags.Spec) { s.Wait, s.WaitSet = math.MaxInt64, true },
		"lease=1 M 30S":                 func(s *tags.Spec) { s.Lease, s.LeaseSet = 90*time.Second, true },
		"hold=1m;busy=Skip":             func(s *tags.Spec) { s.Hold, s.Skip = time.Minute, true },
		"renew=FALSE;Fair;mode=read":    func(s *tags.Spec) { s.NoRenew, s.Fair, s.Read = true, true, true },
		"permits=3;retry=2;queue=0":     func(s *tags.Spec) { s.Permits, s.Retry, s.Queue = 3, 2, 0 },
		"busy=Enqueue;backend=Postgres": func(s *tags.Spec) { s.Fallback, s.Backend = "Enqueue", "Postgres" },
	} {
		want := tags.Spec{Permits: 1, Queue: -1}
		set(&want)
		got, err := tags.Parse(tag)
		require.NoError(t, err, tag)
		assert.Equal(t, want, got, tag)
	}
}

func TestMistakesNameTheirMend(t *testing.T) {
	nested := func(n int) string { return "key=" + strings.Repeat("(", n) + "a" + strings.Repeat(")", n) }
	_, err := tags.Parse(nested(32))
	require.NoError(t, err)

	for _, c := range []struct{ tag, message, fix string }{
		{"key=id;wiat=2s", `did you mean "wait=2s"`, "key=id;wait=2s"},
		{"ttl=2s", "lease=2s", "lease=2s"},
		{"wait:2s", "wait=2s", "wait=2s"},
		{"wait=2000;fair", "no unit", "wait=2000ms;fair"},
		{"hold=2d", "48h", "hold=48h"},
		{"mode=raed", `did you mean "read"`, "mode=read"},
		{"read", "mode=read", "mode=read"},
		{"productID", "write key=productID", ""},
		{"colour=red", "use one of key, args", ""},
		{"self", "implementation", ""},
		{"wait=-1s", "negative", ""},
		{"wait=1 5s", "not a duration", ""},
		{"lease=9ms", "at least 10ms", ""},
		{"lease=forever", "not a duration", ""},
		{"hold=1000000h", "ten years", ""},
		{"permits=0", "from 1", ""},
		{"queue=-1", "from 0", ""},
		{"key=", "no value", ""},
		{"key=a;KEY=b", "twice", ""},
		{"key=a,", "empty expression", ""},
		{"key=id,wait=2s", "separate attributes", ""},
		{"name=a wait=2s", "separate attributes", ""},
		{"name=''", "empty", ""},
		{"args=a,a", "twice", ""},
		{"args=a b", "not a name", ""},
		{"busy=a.b", "name of a method", ""},
		{"mode=read;permits=2", "keep one", ""},
		{"name=a;key='b:' + id", "own family", ""},
		{"scope=service;key=id,'b:' + id", "own family", ""},
		{"key='' + id", "empty", ""},
		{"key='a", "never closed", ""},
		{"key=a +", "not an expression", ""},
		{"key=a b", "not an expression", ""},
		{"key=()", "not an expression", ""},
		{"key=(a", "parentheses", ""},
		{"key=a ? b", `":" is missing`, ""},
		{"key=a[b]", "cannot read the path", ""},
		{`key=a\`, "unexpected", ""},
		{"key=18446744073709551616", "64 bits", ""},
		{nested(33), "nested", ""},
		{"name=" + strings.Repeat("a", 4096), "limit of 4096", ""},
	} {
		_, err := tags.Parse(c.tag)
		var mistakes tags.Mistakes
		if assert.ErrorAs(t, err, &mistakes, c.tag) && assert.Len(t, mistakes, 1, c.tag) {
			assert.Contains(t, mistakes[0].Message, c.message, c.tag)
			assert.Equal(t, c.fix, mistakes[0].Fix, c.tag)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"key=a.b['c'] + 1;wait=2s", "key=f(a,b) ? 'x' : -c;args=a,b", "wiat=2;name='a;'", `key=a =~ '\`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, tag string) {
		spec, err := tags.Parse(tag)
		require.GreaterOrEqual(t, spec.Permits, 1)
		if err != nil || len(tag) > 4000 {
			return
		}
		padded, err := tags.Parse(" ;" + tag + " ; ")
		require.NoError(t, err)
		require.Equal(t, spec, padded)
	})
}
