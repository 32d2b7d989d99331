// Data-parallel training of a 784-128-64-10 network on Fashion-MNIST (Xiao, Rasul and Vollgraf,
// 2017), as Debian's dataset-fashion-mnist installs it. Each layer's gradients are averaged while
// the layers below it are still being worked on.
//
//   train FOLDER 4               four threads
//   mpirun -n 4 train FOLDER     four processes, and the same weights to the bit
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <random>
#include <stretto/gradient_buckets.hpp>
#include <stretto/stretto.hpp>
#include <string>
#include <vector>

namespace {

constexpr std::size_t pixels = 28 * 28;
constexpr std::size_t batch = 96;  // over all ranks
using Vector = std::vector<float>;

std::vector<std::uint8_t> read_idx(const std::string& path, int header, std::size_t bytes) {
  std::vector<std::uint8_t> data(bytes);
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (file == nullptr || gzseek(file.get(), header, SEEK_SET) != header ||
      gzfread(data.data(), 1, bytes, file.get()) != bytes) {
    throw std::runtime_error(path + " is missing or too short");
  }
  return data;
}

struct Dataset {
  Dataset(const std::string& stem, std::size_t size)
      : images(read_idx(stem + "-images-idx3-ubyte.gz", 16, size * pixels)),
        labels(read_idx(stem + "-labels-idx1-ubyte.gz", 8, size)) {}

  [[nodiscard]] Vector image(std::size_t index) const {
    Vector values(&images[index * pixels], &images[index * pixels] + pixels);
    for (float& value : values) value /= 255;
    return values;
  }

  std::vector<std::uint8_t> images;
  std::vector<std::uint8_t> labels;
};

/// ReLU, then weights and a bias.
struct Layer {
  Layer(std::size_t inputs, std::size_t outputs, std::mt19937& random)
      : weights(inputs * outputs), bias(outputs), weight_gradient(weights), bias_gradient(bias) {
    std::normal_distribution<float> normal(0, std::sqrt(2.0F / static_cast<float>(inputs)));
    for (float& weight : weights) weight = normal(random);
  }

  [[nodiscard]] Vector forward(const Vector& in) const {
    Vector out = bias;
    for (std::size_t i = 0; i < in.size(); ++i) {
      if (in[i] <= 0) continue;
      for (std::size_t o = 0; o < out.size(); ++o) out[o] += in[i] * weights[i * out.size() + o];
    }
    return out;
  }

  /// Adds one sample's gradients, and returns the error at the input if it is wanted.
  Vector backward(const Vector& in, const Vector& error, bool wants_error) {
    const std::size_t outputs = error.size();
    Vector below(in.size());
    for (std::size_t o = 0; o < outputs; ++o) bias_gradient[o] += error[o];
    for (std::size_t i = 0; i < in.size(); ++i) {
      if (in[i] <= 0) continue;
      for (std::size_t o = 0; o < outputs; ++o)
        weight_gradient[i * outputs + o] += in[i] * error[o];
      for (std::size_t o = 0; wants_error && o < outputs; ++o)
        below[i] += weights[i * outputs + o] * error[o];
    }
    return below;
  }

  void update(float rate) {
    for (std::size_t i = 0; i < weights.size(); ++i)
      weights[i] -= rate * std::exchange(weight_gradient[i], 0);
    for (std::size_t o = 0; o < bias.size(); ++o)
      bias[o] -= rate * std::exchange(bias_gradient[o], 0);
  }

  Vector weights, bias, weight_gradient, bias_gradient;
};

/// The input of every layer, and last the scores.
std::vector<Vector> activations(const std::vector<Layer>& layers, const Vector& image) {
  std::vector<Vector> all{image};
  for (const Layer& layer : layers) all.push_back(layer.forward(all.back()));
  return all;
}

/// The gradient of softmax and cross-entropy.
Vector error_of(Vector scores, std::size_t label) {
  const float top = *std::max_element(scores.begin(), scores.end());
  float total = 0;
  for (float& score : scores) total += score = std::exp(score - top);
  for (float& score : scores) score /= total;
  scores.at(label) -= 1;
  return scores;
}

void train(stretto::Communicator& comm, const Dataset& training, const Dataset& testing) {
  std::mt19937 random(1);
  std::vector<Layer> layers{{pixels, 128, random}, {128, 64, random}, {64, 10, random}};
  std::vector<std::span<float>> gradients;
  for (Layer& layer : layers) {  // the last layer's are ready first
    gradients.insert(gradients.begin(), {layer.bias_gradient, layer.weight_gradient});
  }
  stretto::GradientBuckets<float> buckets(comm, gradients, stretto::scaled_sum(1.0 / batch),
                                          64 << 10);

  for (std::size_t first = 0; first + batch <= training.labels.size(); first += batch) {
    std::vector<std::vector<Vector>> inputs;
    std::vector<Vector> errors;
    for (std::size_t sample = first + comm.rank(); sample < first + batch; sample += comm.size()) {
      inputs.push_back(activations(layers, training.image(sample)));
      errors.push_back(error_of(inputs.back().back(), training.labels[sample]));
    }
    for (std::size_t depth = layers.size(), next = 0; depth-- > 0;) {
      for (std::size_t i = 0; i < errors.size(); ++i) {
        errors[i] = layers[depth].backward(inputs[i][depth], errors[i], depth != 0);
      }
      buckets.ready(next++);
      buckets.ready(next++);
    }
    buckets.wait();
    for (Layer& layer : layers) layer.update(0.1F);
  }

  int right = 0;
  for (std::size_t sample = comm.rank(); sample < testing.labels.size(); sample += comm.size()) {
    const Vector scores = activations(layers, testing.image(sample)).back();
    right +=
        std::max_element(scores.begin(), scores.end()) - scores.begin() == testing.labels[sample];
  }
  comm.all_reduce(std::span(&right, 1), stretto::sum);
  unsigned long checksum = 0;
  for (const Layer& layer : layers) {
    for (const Vector* part : {&layer.weights, &layer.bias}) {
      checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(part->data()),
                         part->size() * sizeof(float));
    }
  }
  if (comm.rank() == 0) std::printf("%d of 10000 right; weights %08lx\n", right, checksum);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: train FOLDER [THREADS]");
  const Dataset training(std::string(argv[1]) + "/train", 60000);
  const Dataset testing(std::string(argv[1]) + "/t10k", 10000);
  const auto body = [&](stretto::Communicator& comm) { train(comm, training, testing); };
  if (argc > 2) {
    stretto::run_threads(std::stoi(argv[2]), body);
  } else {
    auto world = stretto::Communicator::world();
    body(world);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "train: %s\n", error.what());
  return 1;
}
