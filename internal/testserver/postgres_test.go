package testserver_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
)

func TestPostgresKeepsCommitsThroughACrash(t *testing.T) {
	t.Parallel()
	s := testserver.Postgres(t)
	_, err := s.Pool().Exec(t.Context(), "CREATE TABLE kept AS SELECT 7 AS n")
	require.NoError(t, err)
	s.Restart()
	assert.Contains(t, s.Log(), "automatic recovery")

	pooled := testserver.PostgresPool(t, testserver.PostgresURL(s.PgBouncer(t).Addr(), "postgres"))
	var n int
	require.NoError(t, pooled.QueryRow(t.Context(), "SELECT n FROM kept", pgx.QueryExecModeSimpleProtocol).Scan(&n))
	assert.Equal(t, 7, n)
}
