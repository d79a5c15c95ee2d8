module github.com/idem/idem

go 1.27.0

require (
	github.com/google/uuid v1.6.0
	go.etcd.io/bbolt v1.5.1
	pgregory.net/rapid v1.3.0
)

require golang.org/x/sys v0.51.0 // indirect
