package pglocker

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
)

// readCommitted overrides the user's default: each statement must see what the
// batch that it waited for has done.
const readCommitted = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;\n"

var kindCodes = [...]byte{engine.Acquire: 'a', engine.Renew: 'n', engine.Release: 'r', engine.Fence: 'f'}

// A batch is the ops of one transaction, in the order that rows are locked.
type batch []entry

type entry struct {
	*engine.Op
	id [16]byte
	// key and method are left empty where the server would not store them.
	key, method string
}

func newBatch(ops []*engine.Op) batch {
	b := make(batch, len(ops))
	for i, op := range ops {
		sum := sha256.Sum256([]byte(op.Key))
		b[i] = entry{Op: op, id: [16]byte(sum[:])}
	}
	slices.SortStableFunc(b, func(x, y entry) int { return bytes.Compare(x.id[:], y.id[:]) })
	first := 0 // of the ops on one key; it is the one that creates the row
	for i, e := range b {
		if e.id != b[first].id {
			first = i
		}
		if e.Kind == engine.Acquire {
			b[first].key, b[i].method = e.Key, e.Spec.Method
		}
	}
	return b
}

// sql is a call of taglock_apply_v1. Its values are literals, because only a simple
// query is one message: with parameters, a client that froze between Execute and
// Sync would leave the rows locked. No literal can hold a quote or a backslash.
func (b batch) sql(s schema, host string, polling bool) string {
	sql := make([]byte, 0, 256+192*len(b))
	sql = fmt.Appendf(sql, "%sSELECT * FROM %s.taglock_apply_v1('%s',%t", readCommitted, s, host, polling)
	for _, column := range columns {
		sql = append(sql, ",'{"...)
		for i := range b {
			if i > 0 {
				sql = append(sql, ',')
			}
			sql = column(sql, &b[i])
		}
		sql = append(sql, "}'"...)
	}
	return string(append(sql, ')'))
}

// columns write one element each of the arrays that taglock_apply_v1 takes.
var columns = [...]func([]byte, *entry) []byte{
	func(sql []byte, e *entry) []byte { return hex.AppendEncode(sql, e.id[:]) },
	func(sql []byte, e *entry) []byte { return append(sql, kindCodes[e.Kind]) },
	func(sql []byte, e *entry) []byte {
		return append(hex.AppendEncode(append(sql, '"'), []byte(e.key)), '"')
	},
	func(sql []byte, e *entry) []byte { return appendName(sql, e.Token) },
	func(sql []byte, e *entry) []byte { return appendName(sql, e.method) },
	func(sql []byte, e *entry) []byte { return strconv.AppendInt(sql, mode(e.Spec), 10) },
	func(sql []byte, e *entry) []byte { return appendMillis(sql, e.TTL) },
	func(sql []byte, e *entry) []byte { return appendMillis(sql, e.Place) },
}

// appendName writes name as an array element, with "?" for each character that is
// not the same in every encoding or that would need escaping.
func appendName(sql []byte, name string) []byte {
	sql = append(sql, '"')
	for _, r := range name {
		if r < ' ' || r > '~' || r == '\'' || r == '"' || r == '\\' {
			r = '?'
		}
		sql = append(sql, byte(r))
	}
	return append(sql, '"')
}

func appendMillis(sql []byte, d time.Duration) []byte {
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return strconv.AppendInt(sql, ms, 10)
}

func mode(spec *lockers.Spec) int64 {
	if spec.Read {
		return 0
	}
	return int64(min(max(spec.Permits, 1), math.MaxInt32))
}

// settle sets the result of each op from the array "results".
func (b batch) settle(array string) error {
	results := elements(array)
	if len(results) != len(b) {
		return fmt.Errorf("%d results for %d operations", len(results), len(b))
	}
	for i, e := range b {
		n, err := strconv.ParseInt(results[i], 10, 64)
		if err != nil {
			return err
		}
		switch e.OK = n > 0; {
		case !e.OK:
			e.Retry = time.Duration(min(-n, time.Hour.Milliseconds())) * time.Millisecond
		case e.Kind == engine.Fence:
			e.Fence = n
		}
	}
	return nil
}

// elements splits an array of numbers or tokens.
func elements(array string) []string {
	return strings.FieldsFunc(array, func(r rune) bool { return r == '{' || r == ',' || r == '}' })
}
