// `signal` starts with taps - 1 samples of history.
kernel void fir(global const float* signal, constant float* weights, global float* out, int taps) {
  const int i = get_global_id(0);
  float sum = 0;
  for (int k = 0; k < taps; ++k) sum += weights[k] * signal[i + taps - 1 - k];
  out[i] = sum;
}
