package document

import (
	"bytes"
	"iter"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// Diff names the top-level fields that differ, in value or in type: first those
// of want, then those that only got has. Their order does not count, and a
// missing field equals null.
func (c *Codec) Diff(want, got bson.Raw) []string {
	if bytes.Equal(want, got) {
		return nil
	}
	stored := make(map[string]bsoncore.Element, len(c.fields)+1)
	for element := range elements(got) {
		if element[0] == byte(bson.TypeNull) {
			continue
		}
		if _, repeated := stored[element.Key()]; repeated {
			stored[element.Key()] = nil // equal to nothing
		} else {
			stored[element.Key()] = element
		}
	}
	var names []string
	for element := range elements(want) {
		name := element.Key()
		other, found := stored[name]
		if (found || element[0] != byte(bson.TypeNull)) && !bytes.Equal(element, other) {
			names = append(names, name)
		}
		delete(stored, name)
	}
	for element := range elements(got) {
		if _, extra := stored[element.Key()]; extra {
			names = append(names, element.Key())
			delete(stored, element.Key())
		}
	}
	return names
}

// elements walks a document or array, as far as it is well-formed.
func elements(doc []byte) iter.Seq[bsoncore.Element] {
	return func(yield func(bsoncore.Element) bool) {
		for rest := doc[min(4, len(doc)):]; len(rest) > 1; {
			element, after, ok := bsoncore.ReadElement(rest)
			if !ok || !yield(element) {
				return
			}
			rest = after
		}
	}
}
