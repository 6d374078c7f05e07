package tags_test

import (
	"fmt"

	"github.com/taglock/taglock/tags"
)

func ExampleParse() {
	spec, err := tags.Parse("key=m.From,m.To; wait=2s; fair")
	fmt.Println(spec.Keys, spec.Wait, spec.Fair, err)

	_, err = tags.Parse("key=id; wiat=2s; lease=30")
	fmt.Println(err)
	// Output:
	// [m.From m.To] 2s true <nil>
	// unknown attribute "wiat": did you mean "wait=2s"?
	// lease: "30" has no unit: write 30s or 30ms
}
