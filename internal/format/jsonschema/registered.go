package jsonschema

import (
	"fmt"
	"net/url"
	"strings"

	library "github.com/santhosh-tekuri/jsonschema/v6"
)

const registryFolder = "registry://schemas/"

// CompileRegistered takes a schema from a Schema Registry, and the texts of its references by
// their names. One that names no draft is of draft 7, as it is to Confluent's serializers.
func CompileRegistered(text string, references map[string]string) (*Schema, error) {
	d := &documents{root: registryFolder + "penstock-root.json", draft: library.Draft7}
	d.read = func(address string) (string, []byte, error) {
		if address == d.root {
			return "the schema", []byte(text), nil
		}
		// A name is what a $ref says, and the address is that resolved against some $id.
		var found, longest string
		plain, _ := url.PathUnescape(address) // the library has parsed it
		for name := range references {
			end, _, _ := strings.Cut(strings.TrimLeft(name, "./"), "#")
			if (strings.HasSuffix("/"+address, "/"+end) || strings.HasSuffix(plain, "/"+end)) && (len(end) > len(longest) || end == longest && name < found) {
				found, longest = name, end
			}
		}
		if found == "" {
			return "", nil, fmt.Errorf("it refers to %s, which is not among its references in the registry, and nothing else is fetched", strings.TrimPrefix(address, registryFolder))
		}
		return found, []byte(references[found]), nil
	}
	return d.compileRoot()
}
