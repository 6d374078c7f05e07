package gotypes_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/shape"
	"github.com/taglock/taglock/internal/shape/gotypes"
)

func TestAgreesWithReflect(t *testing.T) {
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, "samples_test.go", nil, 0)
	require.NoError(t, err)
	running := shape.Of(reflect.TypeFor[samples]())
	path, _ := running.Name()
	pkg, err := new(types.Config).Check(path, fset, []*ast.File{file}, nil)
	require.NoError(t, err)
	source := new(gotypes.Universe).Of(pkg.Scope().Lookup("samples").Type())

	describe := func(t shape.Type, others []shape.Field) []any {
		path, name := t.Name()
		facts := []any{t.String(), path, name, t.Kind(), t.Methods(), t.Pointer().Methods()}
		for _, name := range t.Methods() {
			sig, _ := t.Method(name)
			facts = append(facts, sig.String())
		}
		for _, other := range others {
			facts = append(facts, shape.Identical(t, other.Type), t.AssignableTo(other.Type))
		}
		return facts
	}
	want, got := running.Fields(), source.Fields()
	require.Len(t, got, len(want))
	for i := range want {
		assert.Equal(t, describe(want[i].Type, want), describe(got[i].Type, got), want[i].Name)
	}
	assert.Equal(t, map[string][]string{"Func": {"id", "rest"}}, gotypes.ParamNames(source))
}
