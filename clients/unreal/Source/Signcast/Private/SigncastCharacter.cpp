#include "SigncastCharacter.h"

#if WITH_EDITOR
#include "Animation/MorphTarget.h"
#include "AnimationRuntime.h"
#include "Engine/SkeletalMesh.h"
#include "Rendering/SkeletalMeshLODModel.h"
#include "Rendering/SkeletalMeshModel.h"
#include "SigncastConversions.h"

static void AddMesh(signcast::Body& BakedBody, const USkeletalMesh& Mesh, const FReferenceSkeleton& BodySkeleton)
{
	const FSkeletalMeshModel* ImportedModel = Mesh.GetImportedModel();
	if (!ImportedModel || ImportedModel->LODModels.Num() == 0) return;

	// A bone that the body lacks, such as a facial bone, is bound to its nearest ancestor in the body.
	const FReferenceSkeleton& MeshSkeleton = Mesh.GetRefSkeleton();
	TArray<int32> Joints;
	TArray<FTransform> MeshToBodyTransforms;
	for (int32 Bone = 0; Bone < MeshSkeleton.GetRawBoneNum(); Bone++)
	{
		const int32 Joint = BodySkeleton.FindRawBoneIndex(MeshSkeleton.GetBoneName(Bone)), Parent = MeshSkeleton.GetParentIndex(Bone);
		FTransform MeshToBody = Parent == INDEX_NONE ? FTransform::Identity : MeshToBodyTransforms[Parent];
		if (Joint != INDEX_NONE)
		{
			MeshToBody = FAnimationRuntime::GetComponentSpaceTransformRefPose(MeshSkeleton, Bone).Inverse() * FAnimationRuntime::GetComponentSpaceTransformRefPose(BodySkeleton, Joint);
		}
		const int32 NearestJoint = Joint != INDEX_NONE ? Joint : Parent != INDEX_NONE ? Joints[Parent] : 0;
		Joints.Add(NearestJoint);
		MeshToBodyTransforms.Add(MeshToBody);
	}

	const FSkeletalMeshLODModel& Model = ImportedModel->LODModels[0];
	// By the model's vertex index: the index in BakedBody, and a bone that deforms the vertex.
	TMap<uint32, TPair<int32, int32>> BakedVertices;
	for (const FSkelMeshSection& Section : Model.Sections)
	{
		if (Section.bDisabled) continue;
		TArray<int32> VertexIndices;
		for (const FSoftSkinVertex& Vertex : Section.SoftVertices)
		{
			// Weights are 8-bit in some versions and 16-bit in others.
			double TotalWeight = 0;
			for (const auto Weight : Vertex.InfluenceWeights) TotalWeight += Weight;
			std::vector<signcast::Body::Influence> Influences{{0, 0}};
			FVector Position = FVector::ZeroVector;
			for (int32 Slot = 0; Slot < MAX_TOTAL_INFLUENCES; Slot++)
			{
				if (Vertex.InfluenceWeights[Slot] == 0) continue;
				const int32 Bone = Section.BoneMap[Vertex.InfluenceBones[Slot]];
				Influences.push_back({Joints[Bone], Vertex.InfluenceWeights[Slot] / TotalWeight});
				Position += MeshToBodyTransforms[Bone].TransformPosition(FVector(Vertex.Position)) * Influences.back().weight;
			}
			VertexIndices.Add(BakedBody.add_vertex(signcast::ToCore(Position), Influences));
			BakedVertices.Add(Section.BaseVertexIndex + VertexIndices.Num() - 1, TPair<int32, int32>(VertexIndices.Last(), Section.BoneMap[Vertex.InfluenceBones[0]]));
		}
		const auto GetVertexIndex = [&](uint32 Index) { return VertexIndices[Model.IndexBuffer[Section.BaseIndex + Index] - Section.BaseVertexIndex]; };
		for (uint32 StartIndex = 0; StartIndex < 3 * Section.NumTriangles; StartIndex += 3) BakedBody.add_triangle(GetVertexIndex(StartIndex), GetVertexIndex(StartIndex + 1), GetVertexIndex(StartIndex + 2));
	}
	for (const UMorphTarget* Morph : Mesh.GetMorphTargets())
	{
		if (!Morph) continue;
		const std::string Name = signcast::ToCore(Morph->GetName());
		BakedBody.face_names.push_back(Name);
		if (BakedBody.use_arkit_face || Morph->GetMorphLODModels().Num() == 0) continue;
		for (const FMorphTargetDelta& Delta : Morph->GetMorphLODModels()[0].Vertices)
		{
			const TPair<int32, int32>* Baked = BakedVertices.Find(Delta.SourceIdx);
			if (Baked) BakedBody.face_mesh.add_delta(Name, Baked->Key, signcast::ToCore(MeshToBodyTransforms[Baked->Value].TransformVector(FVector(Delta.PositionDelta))));
		}
	}
}

void USigncastCharacter::Bake()
{
	Modify();
	BoneNames.Reset();
	BoneParents.Reset();
	Declaration.Reset();
	if (!Body) return;

	signcast::Body BakedBody;
	BakedBody.use_arkit_face = bArkitFace;
	const FReferenceSkeleton& Skeleton = Body->GetRefSkeleton();
	ReferencePose = Skeleton.GetRawRefBonePose();
	for (int32 Bone = 0; Bone < ReferencePose.Num(); Bone++)
	{
		BoneNames.Add(Skeleton.GetBoneName(Bone));
		BoneParents.Add(Skeleton.GetParentIndex(Bone));
		const FTransform ComponentTransform = signcast::ComputeComponentTransform(ReferencePose, BoneParents, Bone);
		BakedBody.add_joint(signcast::ToCore(BoneNames[Bone].ToString()), BoneParents[Bone], signcast::ToCore(ComponentTransform.GetLocation()), signcast::ToCore(ComponentTransform.GetRotation()));
	}
	AddMesh(BakedBody, *Body, Skeleton);
	for (const USkeletalMesh* Mesh : OtherMeshes)
	{
		if (Mesh) AddMesh(BakedBody, *Mesh, Skeleton);
	}
	Declaration = signcast::ToUnreal(BakedBody.to_json());
}

void USigncastCharacter::PostEditChangeProperty(FPropertyChangedEvent& Event)
{
	Super::PostEditChangeProperty(Event);
	Bake();
}
#endif
