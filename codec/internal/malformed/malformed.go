// Package malformed lets a format tell package registry why a payload failed.
package malformed

import "errors"

// Err says that a payload is not a value of the schema that it names. Either the
// payload is corrupt, or the writer had another schema under that ID.
var Err = errors.New("the data does not follow its writer's schema")
