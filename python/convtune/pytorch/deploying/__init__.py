"""An exported program as a package of AOTInductor that holds its tuned kernels."""
