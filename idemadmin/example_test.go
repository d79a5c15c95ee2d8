package idemadmin_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/idem/idem"
	"github.com/idem/idem/idemadmin"
)

func ExampleNew() {
	db := idem.New(idem.NewMemoryStore())
	defer db.Close()
	isOperator := func(*http.Request) bool { return false } // use the application's authentication here

	mux := http.NewServeMux()
	mux.Handle("/admin/idem", idemadmin.New(db, isOperator))

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/admin/idem", nil))
	fmt.Println(response.Code)
	// Output: 403
}
