#include "tests/support/ranks.hpp"

int main(int argc, char** argv) { return test::run_all(argc, argv); }
