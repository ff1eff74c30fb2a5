autotune_folder(autotune_model framework.cpp)
