// Package features times each feature at its usual size and at ten times that.
// It has only benchmarks.
package features
