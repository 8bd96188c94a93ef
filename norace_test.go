//go:build !race

package httpretry_test

const raceDetector = false
