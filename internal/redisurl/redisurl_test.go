package redisurl_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/redisurl"
	"github.com/taglock/taglock/internal/testserver"
)

func describe(client redis.UniversalClient) string {
	if c, ok := client.(*redis.ClusterClient); ok {
		o := c.Options()
		return fmt.Sprintf("cluster %v %s:%s tls=%t", o.Addrs, o.Username, o.Password, o.TLSConfig != nil)
	}
	o := client.(*redis.Client).Options()
	return fmt.Sprintf("%s/%d %s:%s tls=%t", o.Addr, o.DB, o.Username, o.Password, o.TLSConfig != nil)
}

func TestForms(t *testing.T) {
	for url, want := range map[string]string{
		"redis://a":                                    "a:6379/0 : tls=false",
		" REDIS://a:1/2\n":                             "a:1/2 : tls=false",
		"redis://[::1]":                                "[::1]:6379/0 : tls=false",
		"rediss://u:p%2Fq,r@s@a":                       "a:6379/0 u:p/q,r@s tls=true",
		"unix://:p@/run/r.sock?db=3":                   "/run/r.sock/3 :p tls=false",
		"redis+cluster://a":                            "cluster [a:6379] : tls=false",
		"rediss+cluster://u:p@a:1, b,[::1]:3/":         "cluster [a:1 b:6379 [::1]:3] u:p tls=true",
		"rediss+cluster://a?tls_verify_node_host=true": "cluster [a:6379] : tls=true",
		"redis://a:1?addr=b:2":                         "cluster [a:1 b:2] : tls=false",
		"rediss+sentinel://u:p@a,b/main/2":             "FailoverClient/2 u:p tls=true",
		"redis-sentinel://a/main":                      "FailoverClient/0 : tls=false",
		"redis://a?master_name=m&password=p":           "FailoverClient/0 :p tls=false",
	} {
		client, err := redisurl.Client(url)
		require.NoError(t, err, url)
		assert.Equal(t, want, describe(client), url)
		assert.NoError(t, client.Close())
	}
}

func TestErrorsNameTheCauseAndNeverThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"":                                       "must start with",
		"u:secret@a:6379":                        "must start with",
		"http://u:secret@a":                      "must start with",
		"redis+ring://u:secret@a":                "must start with",
		"redis://":                               "host is missing",
		"redis://u:secret":                       "not host:port",
		"redis://u:secret@a:port":                "not host:port",
		"redis://u:secret@a:99999":               "between 1 and 65535",
		"redis://u:1/secret@a":                   "percent-encoded",
		"redis://u:1?secret@a":                   "percent-encoded",
		"redis://u:1#secret@a":                   "percent-encoded",
		"redis://u:secret%zz@a":                  "percent-encoded",
		"redis://u:my secret@a":                  "percent-encoded",
		"redis://a?password=secret%":             "percent-encoded",
		"unix://u:my/secret@/run/r.sock":         "percent-encoded",
		"unix://var/run/r.sock":                  "three slashes",
		"redis://a/secret":                       "database number",
		"redis://a?secret":                       "query parameter",
		"redis://a?dial_timeout=secret":          "dial_timeout",
		"redis://:secret@a,b":                    "several hosts",
		"redis+cluster://:secret@a/1":            "only database 0",
		"redis+sentinel://:secret@a":             "name the primary",
		"redis+sentinel://a/m?replica_only=true": "on the primary",
		"redis+sentinel://a/m?route_randomly=1":  "on the primary",
	} {
		_, err := redisurl.Client(url)
		require.ErrorContains(t, err, want, url)
		assert.NotContains(t, err.Error(), "secret", url)
	}
}

func TestSentinelsAndPrimaryHaveTheirOwnPasswords(t *testing.T) {
	group := testserver.RedisSentinel(t)
	for password, servers := range map[string][]*testserver.RedisServer{">data": group.Servers, ">watch": group.Sentinels} {
		for _, server := range servers {
			require.NoError(t, server.Client().Do(t.Context(), "acl", "setuser", "app", "on", password, "+@all", "allchannels").Err())
		}
	}
	url := "redis+sentinel://app:data@" + strings.Join(group.Addrs(), ",") + "/" + group.MasterName + "?sentinel_username=app&sentinel_password=watch"
	client, err := redisurl.Client(url)
	require.NoError(t, err)
	defer client.Close()
	name, err := client.Do(t.Context(), "acl", "whoami").Text()
	require.NoError(t, err)
	assert.Equal(t, "app", name)
	sentinels := ""
	for _, sentinel := range group.Sentinels {
		sentinels += sentinel.Client().ClientList(t.Context()).Val()
	}
	assert.Contains(t, sentinels, "user=app")
}
